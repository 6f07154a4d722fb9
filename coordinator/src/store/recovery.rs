//! The runs that were live when the store was last open, and whether they can go on.

use std::time::SystemTime;

use highwater_common::api::TaskState;
use highwater_common::attempt::Outcome;
use highwater_common::ids::RunId;
use highwater_common::link::Cap;
use highwater_scheduler::RunSource;
use highwater_scheduler::records::{RunRecord, TaskRecord};
use serde::{Deserialize, Serialize};

use super::kv::Batch;
use super::{Store, StoreError, caller_files, keys};

/// What may keep a live run from going on after a restart.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    /// It came with its caller's environment, which is kept outside the store and its backups.
    NeedsCaller,
    /// A task with `rerun: false` may have started in a time that the store no longer knows of.
    MayHaveRun,
}

pub struct RecoveredRun {
    pub source: RunSource,
    /// A user has asked for that, or else one of its notices says why.
    pub must_be_cancelled: bool,
}

impl Store {
    /// The runs that have not ended, oldest first. Clears away submissions that a crash cut short.
    pub fn recover_runs(&self) -> Result<impl Iterator<Item = Result<RecoveredRun, StoreError>>, StoreError> {
        let (mut live, mut debris) = (Vec::new(), Batch::default());
        for entry in self.kv.scan(keys::LIVE) {
            let (_, id) = entry?;
            match self.run(id)? {
                Some(run) if !run.state.has_ended() => live.push(run),
                Some(_) => unmark_live(&mut debris, id),
                None => {
                    unmark_live(&mut debris, id);
                    self.kv.remove_all(&mut debris, &keys::workflow(id))?;
                }
            }
        }
        if !debris.is_empty() {
            self.kv.commit(debris)?;
        }
        self.callers.keep_only(|id| Ok(self.run(id)?.is_some_and(|run| caller_files::is_kept(&run))))?;
        live.sort_by_key(|run| run.submitted_at);
        Ok(live.into_iter().map(|run| self.recover(run)))
    }

    fn recover(&self, run: RunRecord) -> Result<RecoveredRun, StoreError> {
        let mut source = self.source(run)?;
        let notice = match self.kv.get(&keys::caveat(source.record.id))? {
            Some(Caveat::NeedsCaller) if source.caller.is_none() => Some(
                "cancelled, because its caller's environment is in no backup. `highwater retry --new-env` goes on with yours",
            ),
            Some(Caveat::MayHaveRun) => Some(
                "cancelled, because a task with `rerun: false` may have run since the time that the store was \
                 restored to. If it has not, use `highwater retry`",
            ),
            _ => None,
        };
        let notices = &mut source.record.notices;
        notices.extend(notice.map(String::from).filter(|notice| !notices.contains(notice)));
        let must_be_cancelled = notice.is_some() || self.cancels.has(source.record.id);
        Ok(RecoveredRun { source, must_be_cancelled })
    }

    /// For a store that has gone back in time, or lost some records.
    pub(super) fn review_live_runs(&self, batch: &mut Batch) -> Result<(), StoreError> {
        for entry in self.kv.scan(keys::LIVE) {
            let (_, id) = entry?;
            match self.run(id).and_then(|run| run.map(|run| self.source(run)).transpose()) {
                Ok(Some(source)) => {
                    if may_run_twice(&source) {
                        batch.put(keys::caveat(id), &Caveat::MayHaveRun)?;
                    }
                    self.disown_attempts(batch, source)?;
                }
                Ok(None) => {}
                Err(error @ (StoreError::NoWorkflow(_) | StoreError::Damaged { .. })) => {
                    tracing::warn!("the run {id} is dropped: {error}");
                    unmark_live(batch, id);
                    self.expire(batch, id)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// An attempt that is stored as running may have ended since, and its node would start it again under the
    /// same id. Without its record it is adopted if its node still has it, and else followed by a new one.
    fn disown_attempts(&self, batch: &mut Batch, source: RunSource) -> Result<(), StoreError> {
        let RunSource { record: run, tasks, running, .. } = source;
        // Those of a run that has been told to end are stopped, not started.
        for mut attempt in running.into_iter().filter(|_| run.stop.is_none()) {
            let id = attempt.id;
            let mut task = TaskRecord { state: TaskState::Queued, ..tasks[&id.task].clone() };
            // A stage's share of a node cannot be adopted.
            if matches!(attempt.cap, Cap::Shared { .. }) {
                attempt.shown.outcome = Some(Outcome::Lost);
                attempt.shown.reason = Some("the coordinator's store was restored".into());
                attempt.shown.ended_at = Some(SystemTime::now().into());
                batch.put(keys::attempt(id), &attempt)?;
            } else {
                task.attempts = task.attempts.saturating_sub(1);
                self.kv.remove_all(batch, &keys::attempt(id))?;
            }
            batch.put(keys::task(run.id, id.task), &task)?;
        }
        Ok(())
    }
}

fn may_run_twice(RunSource { workflow, tasks, .. }: &RunSource) -> bool {
    let mut unfinished =
        workflow.task_ids().filter(|id| tasks.get(id).is_none_or(|task| !task.state.has_ended()));
    unfinished.any(|id| !workflow.task(id).rerun())
}

pub fn unmark_live(batch: &mut Batch, run: RunId) {
    batch.remove(keys::live(run));
    batch.remove(keys::caveat(run));
}
