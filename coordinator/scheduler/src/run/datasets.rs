//! The datasets that a run's tasks make.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::MadeDataset;
use highwater_common::workflow::remote::DATASETS_FOLDER;

use super::Run;
use crate::records::DatasetKey;

impl Run {
    /// Returns what a dataset of this name is known by, if the run makes it. An `on_end` sees those of its run.
    pub fn dataset_key(&self, name: &str) -> DatasetKey {
        let run = self.record.reports_on.unwrap_or(self.id());
        DatasetKey { owner: self.record.owner.clone(), run: Some(run), name: name.into() }
    }

    /// Lists the datasets among a task's temporary outputs.
    pub fn temporary_datasets(&self, maker: TaskId) -> Vec<DatasetKey> {
        let task = self.workflow.task(maker);
        let paths = task.temporary_outputs().into_iter().map(|position| &task.outputs()[position]);
        paths
            .filter_map(|path| path.strip_prefix(DATASETS_FOLDER))
            .map(|name| self.dataset_key(name))
            .collect()
    }

    /// Has a task wait while these others make their datasets of these names again.
    pub fn remake_datasets(&mut self, makers: &[(TaskId, String)], reader: TaskId) {
        for (maker, name) in makers {
            // The maker of an `on_end`'s input is in the run that has ended.
            if self.record.reports_on.is_some() || !self.make_again_for(*maker, reader) {
                let reason =
                    format!("its input mem://{name} is lost, and the task that made it cannot run again");
                return self.end_task(reader, TaskState::Failed, Some(reason));
            }
        }
    }

    /// Call it just before a success is entered. If the task's datasets differ from those of its last success, all
    /// that came after that runs again. Returns the digest for the new proof.
    pub fn compare_datasets(&mut self, task: TaskId, made: &[MadeDataset]) -> u64 {
        let Some(first) = made.first() else { return 0 };
        let digest = made.iter().fold(0, |all: u64, made| all.rotate_left(1) ^ made.digest);
        if self.task(task).record.proof.as_ref().is_some_and(|earlier| earlier.datasets != digest) {
            self.outdate_followers_of(task, &format!("mem://{}", first.name));
        }
        digest
    }
}
