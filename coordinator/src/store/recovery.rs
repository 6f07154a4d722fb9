//! Loads the runs that were live when the store was last open, and decides whether each can go on.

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
pub enum RestartBlocker {
    /// The run needs its caller's environment, which is kept outside the store and its backups.
    NeedsCaller,
    /// A task with `rerun: false` may have started after the point to which the store was restored.
    MayHaveRun,
}

pub struct RecoveredRun {
    pub source: RunSource,
    /// True if a user cancelled the run, or if it cannot go on. In the second case, one of its notices says why.
    pub must_be_cancelled: bool,
}

impl Store {
    /// Returns the runs that have not ended, oldest first. Also removes submissions that a crash cut short.
    pub fn recover_runs(&self) -> Result<impl Iterator<Item = Result<RecoveredRun, StoreError>>, StoreError> {
        let (mut live, mut cleanup) = (Vec::new(), Batch::default());
        for entry in self.kv.scan(keys::LIVE) {
            let (_, id) = entry?;
            match self.run(id)? {
                Some(run) if !run.state.has_ended() => live.push(run),
                Some(_) => unmark_live(&mut cleanup, id),
                None => {
                    unmark_live(&mut cleanup, id);
                    for key in [keys::workflow, keys::uploader, keys::uploads] {
                        self.kv.remove_all(&mut cleanup, &key(id))?;
                    }
                }
            }
        }
        if !cleanup.is_empty() {
            self.kv.commit(cleanup)?;
        }
        self.callers.keep_only(|id| Ok(self.run(id)?.is_some_and(|run| caller_files::is_kept(&run))))?;
        self.variables
            .keep_only(&Vec::from_iter(live.iter().filter(|run| run.open.is_some()).map(|run| run.id)))?;
        live.sort_by_key(|run| run.submitted_at);
        Ok(live.into_iter().map(|run| self.recover(run)))
    }

    fn recover(&self, run: RunRecord) -> Result<RecoveredRun, StoreError> {
        let mut source = self.source(run)?;
        let blocker = self.kv.get(&keys::restart_blocker(source.record.id))?;
        let lacks_caller = matches!(blocker, Some(RestartBlocker::NeedsCaller)) && source.caller.is_none();
        let notice = match blocker {
            _ if source.workflow.is_open && (lacks_caller || lacks_variables(&source)) => Some(
                "cancelled, because the environment of its jobs is in no backup. Start its pipeline again",
            ),
            Some(RestartBlocker::MayHaveRun) if source.workflow.is_open => Some(
                "cancelled, because a job with `restart: false` may have run since the time that the store was \
                 restored to",
            ),
            _ if lacks_caller => Some(
                "cancelled, because its caller's environment is in no backup. `highwater retry --new-env` goes on with yours",
            ),
            Some(RestartBlocker::MayHaveRun) => Some(
                "cancelled, because a task with `rerun: false` may have run since the time that the store was \
                 restored to. If it has not, use `highwater retry`",
            ),
            _ => None,
        };
        let notices = &mut source.record.notices;
        if let Some(notice) = notice.map(String::from)
            && !notices.contains(&notice)
        {
            notices.push(notice);
        }
        let must_be_cancelled = notice.is_some() || self.cancels.has(source.record.id);
        Ok(RecoveredRun { source, must_be_cancelled })
    }

    /// Makes the live runs safe to continue after the store was restored, or lost records.
    pub(super) fn review_live_runs(&self, batch: &mut Batch) -> Result<(), StoreError> {
        for entry in self.kv.scan(keys::LIVE) {
            let (_, id) = entry?;
            match self.run(id).and_then(|run| run.map(|run| self.source(run)).transpose()) {
                Ok(Some(source)) => {
                    if may_run_twice(&source) {
                        batch.put(keys::restart_blocker(id), &RestartBlocker::MayHaveRun)?;
                    }
                    self.forget_running_attempts(batch, source)?;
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

    /// Removes the records of running attempts. Such an attempt may have ended since, and its node would start it
    /// again under the same id. Without its record, the attempt is adopted if its node still has it. Otherwise the
    /// task gets a new attempt.
    fn forget_running_attempts(&self, batch: &mut Batch, source: RunSource) -> Result<(), StoreError> {
        let RunSource { record: run, tasks, running, .. } = source;
        // If the run is being stopped, its attempts are never started again, so they can stay.
        for mut attempt in running.into_iter().filter(|_| run.stop.is_none()) {
            let id = attempt.id;
            let mut task = TaskRecord { state: TaskState::Queued, ..tasks[&id.task].clone() };
            // An attempt that shares its stage's cap cannot be adopted, so it counts as lost.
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

fn lacks_variables(RunSource { workflow, job_variables, .. }: &RunSource) -> bool {
    let mut positions = workflow.tasks.iter().filter_map(|task| task.job()).flat_map(|job| &job.variables);
    positions.any(|position| *position as usize >= job_variables.len())
}

fn may_run_twice(RunSource { workflow, tasks, .. }: &RunSource) -> bool {
    let mut unfinished =
        workflow.task_ids().filter(|id| tasks.get(id).is_none_or(|task| !task.state.has_ended()));
    unfinished.any(|id| !workflow.task(id).rerun())
}

pub fn unmark_live(batch: &mut Batch, run: RunId) {
    batch.remove(keys::live(run));
    batch.remove(keys::restart_blocker(run));
}
