//! What a run tells its `on_end`, and the end run that carries the news.

use std::sync::Arc;

use highwater_common::api::{Attempt, Ending, TaskState};
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::units::{Time, duration};

use super::{Run, RunSource};
use crate::records::{OnEnd, RunRecord};

const MOST_FAILED_NAMES: usize = 100;
/// The names also go into variables, and the kernel accepts none over 128 KiB.
const MOST_FAILED_BYTES: usize = 32 << 10;
/// A notice quotes at most this many characters of a failed command's output.
const MOST_QUOTED: usize = 200;

impl Run {
    /// Whether every task has ended, and `on_end` has been told of that.
    pub fn is_over(&self) -> bool {
        self.has_done_its_work()
            && (self.workflow.on_end.is_empty() || self.record.on_end == Some(OnEnd::Done))
    }

    /// Returns the id of the run's end run, while the run waits for it.
    pub fn end_run(&self) -> Option<RunId> {
        if let Some(OnEnd::Running(id)) = self.record.on_end { Some(id) } else { None }
    }

    /// Returns the end run for a run whose tasks have all ended. It goes to `node`, if one is given.
    pub fn new_end_run(&self, id: RunId, now: Time, node: Option<NodeName>) -> RunSource {
        let mut workflow = self.workflow.for_end_run(self.ending(now).variables());
        if let Some(node) = node {
            workflow.defaults.nodes = Some([node].into());
        }
        let own = &self.record;
        let record = RunRecord {
            reports_on: Some(own.id),
            user: own.user.clone(),
            workdir: own.workdir.clone(),
            environment: own.environment,
            // A run that has not started may be waiting for its booking to open.
            booking: own.booking.clone().filter(|_| own.started_at.is_some()),
            ..RunRecord::new(id, &workflow, &own.owner, now)
        };
        RunSource { caller: self.caller.clone(), ..RunSource::new(record, Arc::new(workflow)) }
    }

    fn ending(&self, now: Time) -> Ending {
        let (record, (state, reason)) = (&self.record, self.conclusion());
        let (name, short, took) = (&record.name, record.id.short(), now - record.queued_at);
        let because = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        Ending {
            id: record.id,
            name: name.clone(),
            state,
            reason,
            owner: record.owner.clone(),
            counts: record.counts,
            failed_tasks: self.first_failed_names(),
            submitted_at: record.submitted_at,
            ended_at: now,
            duration_s: took.as_secs_f64(),
            text: format!("Run {short} ({name}) {state} after {}{because}", duration::human(took)),
        }
    }

    fn first_failed_names(&self) -> Vec<String> {
        let failed = self.workflow.task_ids().filter(|id| self.task(*id).record.state == TaskState::Failed);
        let tasks = failed.map(|id| self.workflow.task(id)).filter(|task| !task.is_expanded());
        let (mut names, mut bytes) = (Vec::new(), 0);
        for task in tasks.take(MOST_FAILED_NAMES) {
            bytes += task.name().len();
            if bytes > MOST_FAILED_BYTES {
                break;
            }
            names.push(task.name().into());
        }
        names
    }

    /// Keeps what `on_end` needs to know of an attempt that has ended.
    pub fn note_attempt_for_on_end(&mut self, task: TaskId, attempt: &Attempt) {
        if self.record.workdir.is_none() && !self.workflow.on_end.is_empty() {
            self.record_mut().last_node = Some(attempt.node.clone());
        }
        if self.record.reports_on.is_some() && self.task(task).record.state == TaskState::Failed {
            self.quote_log(task, attempt);
        }
    }

    /// Adds the last line of an attempt's log to its task's reason. Of an end run, the user sees only that reason.
    fn quote_log(&mut self, task: TaskId, attempt: &Attempt) {
        let last_line = attempt.log_tail.as_deref().and_then(|tail| tail.trim_end().lines().next_back());
        if let (Some(line), Some(reason)) = (last_line, &mut self.task_record_mut(task).reason) {
            *reason += &format!(" ({})", String::from_iter(line.chars().take(MOST_QUOTED)));
        }
    }

    /// For an end run that has ended: returns a notice for each of its tasks that did not succeed.
    pub fn end_run_notices(&self) -> Vec<String> {
        let notice = |id: TaskId| {
            let (name, record) = (self.workflow.task(id).name(), &self.task(id).record);
            let reason = record.reason.clone().or_else(|| self.conclusion().1);
            let reason = reason.unwrap_or_else(|| "it was cancelled".into());
            match (record.state, record.attempts) {
                (TaskState::Succeeded, _) => None,
                (_, 0) => Some(format!("{name} did not run: {reason}.")),
                _ => Some(format!(
                    "{name} failed: {reason}. `highwater logs {} {name}` shows its output.",
                    self.id().short()
                )),
            }
        };
        self.workflow.task_ids().filter_map(notice).collect()
    }
}
