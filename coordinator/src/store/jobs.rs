//! Reads the jobs of open runs. Nothing here needs a run's whole workflow, so a page costs the same in any run.

use highwater_common::api::{JobStatus, TaskState};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Cpus;
use highwater_common::workflow::{Memory, Task};

use super::{Store, StoreError, keys};

impl Store {
    /// Lists a run's jobs in the order of their numbers, from the job `first` on.
    pub fn jobs(
        &self,
        run: RunId,
        first: TaskId,
    ) -> impl Iterator<Item = Result<(TaskId, Task), StoreError>> {
        let entries = self.kv.scan_from(&keys::jobs(run), &keys::job(run, first));
        entries.map(|entry| entry.map(|(key, job)| (keys::task_in(&key), job)))
    }

    pub fn job(&self, run: RunId, id: TaskId) -> Result<Option<Task>, StoreError> {
        self.kv.get(&keys::job(run, id))
    }

    /// Returns up to `limit` jobs in the order in which they ended, without the first `skipped`.
    pub fn ended_jobs(&self, run: RunId, skipped: u64, limit: usize) -> Result<Vec<TaskId>, StoreError> {
        let (all, from) = (keys::job_ends(run), keys::job_end(run, skipped));
        self.kv.scan_from(&all, &from).take(limit).map(|entry| Ok(entry?.1)).collect()
    }

    pub fn job_status(&self, run: RunId, id: TaskId, job: Task) -> Result<JobStatus, StoreError> {
        let record = self.task(run, id)?;
        let attempts = record.as_ref().map_or(0, |record| record.attempts);
        let last = if attempts == 0 { None } else { self.attempts(run, id)?.pop() };
        let untouched = if job.parents.is_empty() { TaskState::Queued } else { TaskState::Waiting };
        let keys = job.settings.extras.and_then(|extras| extras.job).unwrap_or_default();
        Ok(JobStatus {
            name: job.name,
            number: id.0 + 1,
            rule: keys.rule,
            state: record.as_ref().map_or(untouched, |record| record.state),
            reason: record.and_then(|record| record.reason),
            labels: keys.labels,
            request_bytes: job.settings.memory.and_then(Memory::requested),
            cpus: job.settings.cpus.unwrap_or(Cpus::ONE),
            submitted_at: keys.submitted_at,
            attempts,
            last_attempt: last.map(|attempt| attempt.shown),
        })
    }
}
