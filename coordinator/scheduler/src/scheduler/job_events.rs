//! Events about open runs: jobs that are added or cancelled, the run's close, and the silence of its client.

use std::time::Duration;

use highwater_common::api::{AddedJob, TaskState, Verdict};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::jobs::CheckedJob;
use highwater_common::units::Time;
use highwater_predictor::Predictor;

use super::Scheduler;
use super::state::{OpenClocks, RunTimer};
use crate::records::{RunRecord, Stop};
use crate::run::JobError;

/// If a lease is looked at this long after its end, the coordinator itself was paused and could hear no client.
const PAUSE: Duration = Duration::from_secs(2);

impl OpenClocks {
    fn lease_end(&self, record: &RunRecord) -> Option<Time> {
        Some(self.heard_at + record.open.as_ref()?.lease?)
    }

    fn idle_end(&self, record: &RunRecord) -> Option<Time> {
        Some(self.idle_since? + record.open.as_ref()?.idle?)
    }
}

impl Scheduler {
    /// Adds all of these jobs or none. `history` has the models of those kinds that are new to the run.
    pub fn on_jobs(
        &mut self,
        now: Time,
        id: RunId,
        jobs: Vec<CheckedJob>,
        history: Option<Predictor>,
    ) -> Result<Vec<AddedJob>, JobError> {
        let Some(run) = self.runs.get_mut(id).filter(|run| run.is_for_jobs()) else {
            return Err(JobError::Conflict(format!("run {} has ended. Open another", id.short())));
        };
        if let Some(history) = history {
            self.kinds.predictor.absorb(history);
        }
        let added = run.add_jobs(now, jobs, &mut self.kinds.predictor)?;
        // Other events of this batch may ask the queue about any of the run's tasks.
        self.queue[id].catch_up(run, &self.cluster);
        if let Some(clocks) = self.driving.open_runs.get_mut(&id) {
            clocks.idle_since = None;
        }
        Ok(added)
    }

    /// Ends all of these jobs or none. It does nothing to a job or a run that has ended.
    pub fn on_cancel_of_jobs(&mut self, id: RunId, names: &[String]) -> Result<(), JobError> {
        let Some(run) = self.runs.get_mut(id) else { return Ok(()) };
        let unknown = |name| JobError::Unknown(format!("run {} has no job `{name}`", id.short()));
        let find = |name: &String| run.find_job(name).ok_or_else(|| unknown(name.clone()));
        let mut jobs: Vec<TaskId> = names.iter().map(find).collect::<Result<_, _>>()?;
        // Later jobs go first, so that they are cancelled, and not skipped for the cancel of a job that they follow.
        jobs.sort_unstable_by(|one, other| other.cmp(one));
        jobs.dedup();
        let mut attempts = Vec::new();
        for job in jobs {
            if run.phase(job).is_pending() {
                run.end_task(job, TaskState::Cancelled, None);
            } else if let Some(running) = self.queue[id].running().get(&job) {
                run.task_record_mut(job).setbacks_mut().is_cancelled = true;
                attempts.push(*running);
            }
        }
        self.stop_attempts(attempts);
        Ok(())
    }

    /// Has a run take no more jobs, and end when those that it has have ended.
    pub fn on_close(&mut self, id: RunId, verdict: Option<Verdict>) {
        if let Some(run) = self.runs.get_mut(id) {
            run.close(verdict);
        }
    }

    /// Starts an open run's lease afresh.
    pub fn on_client_heard(&mut self, now: Time, id: RunId) {
        if let Some(clocks) = self.driving.open_runs.get_mut(&id) {
            clocks.heard_at = now;
        }
    }

    /// Sets the timer for an open run's lease and idle time. Call it for each run that has changed.
    pub(super) fn watch_open_run(&mut self, id: RunId) {
        let (run, now) = (&self.runs[id], self.driving.now);
        if !run.is_for_jobs() {
            return;
        }
        let mut clocks = self.driving.open_runs.remove(&id).unwrap_or(OpenClocks::started_at(now));
        if let Some(due) = clocks.due.take() {
            self.driving.timers.cancel(due, (id, RunTimer::OpenRun));
        }
        if !run.record().takes_jobs() {
            return;
        }
        clocks.idle_since = (run.tasks_left() == 0).then(|| clocks.idle_since.unwrap_or(now));
        clocks.due = clocks.lease_end(run.record()).into_iter().chain(clocks.idle_end(run.record())).min();
        if let Some(due) = clocks.due {
            self.driving.timers.set(due, (id, RunTimer::OpenRun));
        }
        self.driving.open_runs.insert(id, clocks);
    }

    /// Closes or cancels a run whose time is up. Otherwise the next dispatch sets its timer again.
    pub(super) fn on_open_run_timer(&mut self, now: Time, id: RunId) {
        let (Some(run), Some(clocks)) = (self.runs.get_mut(id), self.driving.open_runs.get_mut(&id)) else {
            return;
        };
        if !run.record().takes_jobs() {
            return;
        }
        if clocks.idle_end(run.record()).is_some_and(|end| end <= now) {
            return run.close(None);
        }
        match clocks.lease_end(run.record()) {
            Some(end) if end + PAUSE < now => clocks.heard_at = now,
            Some(end) if end <= now => {
                if let Some(open) = &mut run.record_mut().open {
                    open.is_abandoned = true;
                }
                self.stop_run(id, Stop::Cancelled);
            }
            _ => {}
        }
    }
}
