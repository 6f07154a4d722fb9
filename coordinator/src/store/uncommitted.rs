//! The changes to runs that could not be committed, as on a full disk. Reads lay them over the stored records, so
//! that clients see the runs as they are.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use highwater_common::ids::{RunId, TaskId};
use highwater_common::workflow::Expansion;
use highwater_scheduler::records::{AttemptRecord, Record, RunRecord, TaskRecord};

use super::Write;

#[derive(Default)]
pub struct Uncommitted(RwLock<BTreeMap<RunId, RunChanges>>);

#[derive(Default)]
struct RunChanges {
    run: Option<RunRecord>,
    expansions: Vec<Expansion>,
    tasks: BTreeMap<TaskId, TaskRecord>,
    /// The keys are the task and the attempt's number. The value is `None` for an attempt that its node declined.
    attempts: BTreeMap<(TaskId, u32), Option<AttemptRecord>>,
}

impl Uncommitted {
    /// Replaces all the changes that are held with these writes.
    pub fn set(&self, writes: &[Write]) {
        let mut runs = BTreeMap::<RunId, RunChanges>::new();
        for write in writes {
            match write {
                Write::Record(Record::Run(run)) => runs.entry(run.id).or_default().run = Some(*run.clone()),
                Write::Record(Record::Expansion(run, expansion)) => {
                    runs.entry(*run).or_default().expansions.push(*expansion.clone());
                }
                Write::Record(Record::Task(run, task, record)) => {
                    runs.entry(*run).or_default().tasks.extend(record.clone().unpack(*task));
                }
                Write::Record(Record::Attempt(record)) => {
                    let id = record.id;
                    runs.entry(id.run)
                        .or_default()
                        .attempts
                        .insert((id.task, id.number), Some(*record.clone()));
                }
                Write::Record(Record::NoAttempt(id)) => {
                    runs.entry(id.run).or_default().attempts.insert((id.task, id.number), None);
                }
                _ => {}
            }
        }
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = runs;
    }

    fn runs(&self) -> RwLockReadGuard<'_, BTreeMap<RunId, RunChanges>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn run(&self, run: RunId) -> Option<RunRecord> {
        self.runs().get(&run)?.run.clone()
    }

    pub fn expansions(&self, run: RunId) -> Vec<Expansion> {
        self.runs().get(&run).map(|changes| changes.expansions.clone()).unwrap_or_default()
    }

    pub fn task(&self, run: RunId, task: TaskId) -> Option<TaskRecord> {
        self.runs().get(&run)?.tasks.get(&task).cloned()
    }

    pub fn tasks(&self, run: RunId) -> BTreeMap<TaskId, TaskRecord> {
        self.runs().get(&run).map(|changes| changes.tasks.clone()).unwrap_or_default()
    }

    /// Brings the stored attempts of a task up to date. They stay in the order of their numbers.
    pub fn update_attempts(&self, run: RunId, task: TaskId, attempts: &mut Vec<AttemptRecord>) {
        let runs = self.runs();
        let Some(changes) = runs.get(&run) else { return };
        for ((_, number), record) in changes.attempts.range((task, 0)..=(task, u32::MAX)) {
            attempts.retain(|stored| stored.id.number != *number);
            attempts.extend(record.clone());
        }
        attempts.sort_by_key(|attempt| attempt.id.number);
    }
}
