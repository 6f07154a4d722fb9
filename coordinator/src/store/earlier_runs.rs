//! Finds the earlier runs of a workflow that `--resume` has to know of.

use highwater_common::ids::RunId;
use highwater_common::link::StoredSuccess;
use highwater_scheduler::records::RunRecord;
use highwater_scheduler::survey::{StoredSuccesses, StoredTask};

use super::{Store, StoreError, keys};

/// The search goes back at most this many runs, and stops once it has seen this many tasks.
const MOST_RUNS: usize = 100;
const MOST_TASKS: usize = 2_000_000;

impl Store {
    /// Lists the other runs with the same owner, name and working directory, newest first.
    fn earlier_runs(&self, of: &RunRecord) -> impl Iterator<Item = Result<RunRecord, StoreError>> {
        let is_same_workflow = |run: &RunRecord| {
            run.id != of.id
                && run.open.is_none()
                && (&run.owner, &run.name, &run.workdir) == (&of.owner, &of.name, &of.workdir)
        };
        let all = self.runs(None).map(|entry| entry.map(|(_, run)| run));
        all.filter(move |run| run.as_ref().map_or(true, is_same_workflow)).take(MOST_RUNS)
    }

    /// Returns an earlier run that has not ended, and so could still change the files that `of` would reuse.
    pub fn live_earlier_run(&self, of: &RunRecord) -> Result<Option<RunId>, StoreError> {
        let live = self.earlier_runs(of).find(|run| !run.as_ref().is_ok_and(|run| run.state.has_ended()));
        Ok(live.transpose()?.map(|run| run.id))
    }

    /// Returns the successes of the earlier runs in format 1, which are not listed in their project.
    pub fn stored_successes(&self, of: &RunRecord) -> Result<Vec<StoredSuccess>, StoreError> {
        let (mut successes, mut seen) = (StoredSuccesses::default(), 0);
        for run in self.earlier_runs(of) {
            let RunRecord { id, workdir: Some(project), lists_successes: false, .. } = run? else { continue };
            let workflow = match self.workflow(id) {
                // The run has expired meanwhile.
                Err(StoreError::NoWorkflow(_)) => continue,
                workflow => workflow?,
            };
            if !workflow.is_tuning() {
                let records = self.kv.scan::<StoredTask>(&keys::tasks(id));
                let records = records.map(|entry| entry.map(|(key, task)| (keys::task_in(&key), task)));
                successes.add(&project, &workflow, records.collect::<Result<_, _>>()?);
            }
            seen += workflow.tasks.len();
            if seen >= MOST_TASKS {
                break;
            }
        }
        Ok(successes.all)
    }
}
