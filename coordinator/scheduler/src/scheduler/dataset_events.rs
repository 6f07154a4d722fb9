//! Events about datasets: puts, gets and removals, and the tasks that make or read them.

use highwater_common::api::{self, DatasetSession, PutRequest, TaskState};
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{FileFacts, MadeDataset, Probed};
use highwater_common::units::Time;
use highwater_common::workflow::remote::Remote;
use uuid::Uuid;

use super::Scheduler;
use crate::cluster::NodeIndex;
use crate::datasets::{Input, LiveRuns, PutRefusal};
use crate::records::{DatasetKey, DatasetRecord};
use crate::run::{Run, Runs};

impl LiveRuns for Runs {
    fn has_run(&self, run: RunId) -> bool {
        self.get(run).is_some()
    }

    fn has_run_of(&self, owner: &str) -> bool {
        self.iter().any(|run| run.record().owner == owner)
    }
}

impl Scheduler {
    /// Takes in a dataset from the store. Its run, if it has one, must be restored before the next dispatch.
    pub fn restore_dataset(&mut self, record: DatasetRecord) {
        self.datasets.restore(record);
    }

    /// Reserves room for a new version of a dataset, on other nodes than `avoided`. `id` must be new.
    pub fn begin_put(
        &mut self,
        now: Time,
        (id, key): (Uuid, DatasetKey),
        request: &PutRequest,
        avoided: &[NodeName],
    ) -> Result<(), PutRefusal> {
        self.datasets.begin_put(now, (id, key), (request, avoided), &mut self.cluster, &mut self.outbox)
    }

    /// Makes a put visible. Returns `None`, and does nothing, unless its nodes have reported all its blocks.
    pub fn commit_put(&mut self, now: Time, id: Uuid) -> Option<api::Dataset> {
        let dataset = self.datasets.commit_put(now, id, &self.cluster, &mut self.outbox)?;
        Some(dataset.view(&self.cluster))
    }

    /// Keeps the present version of a dataset in memory while the session lasts. `id` must be new.
    pub fn begin_get(
        &mut self,
        now: Time,
        id: Uuid,
        caller: &str,
        key: &DatasetKey,
    ) -> Option<DatasetSession> {
        self.datasets.begin_get(now, id, caller, key, &self.cluster);
        self.renew_dataset_session(now, id)
    }

    /// Returns `None` if the session has ended.
    pub fn renew_dataset_session(&mut self, now: Time, id: Uuid) -> Option<DatasetSession> {
        self.keep_dataset_session(now, id);
        self.datasets.describe_session(id, &self.cluster)
    }

    pub fn keep_dataset_session(&mut self, now: Time, id: Uuid) {
        self.datasets.keep_session(now, id, &self.cluster);
    }

    pub fn end_dataset_session(&mut self, id: Uuid) {
        self.datasets.end_session(id);
    }

    pub fn remove_dataset(&mut self, key: &DatasetKey) {
        self.datasets.remove(key, &mut self.outbox);
    }

    pub(super) fn review_datasets(&mut self) {
        self.datasets.review_changed(self.driving.now, &self.runs, &mut self.cluster, &mut self.outbox);
    }

    /// Notes the datasets that a run's tasks have made before it was restored or retried. Those may be gone.
    pub(super) fn note_dataset_makers(&mut self, id: RunId) {
        let run = &self.runs[id];
        if run.record().counts.succeeded == 0 {
            return;
        }
        for task in
            run.workflow.task_ids().filter(|task| run.task(*task).record.state == TaskState::Succeeded)
        {
            let view = run.workflow.task(task);
            for (_, name) in view.dataset_outputs().filter(|_| !view.is_expanded()) {
                self.datasets.note_maker(run.dataset_key(name), task);
            }
        }
    }

    /// Call it when an attempt's result has been judged. Unless its task has succeeded, the node is told to give the
    /// outputs up, since nothing leads to them.
    pub(super) fn on_datasets_made(&mut self, index: NodeIndex, id: AttemptId, made: &[MadeDataset]) {
        let Some(run) = self.runs.get(id.run).filter(|_| !self.driving.is_dry_run) else { return };
        if run.task(id.task).record.state != TaskState::Succeeded {
            return;
        }
        for (_, name) in run.workflow.task(id.task).dataset_outputs() {
            self.datasets.note_maker(run.dataset_key(name), id.task);
        }
        for made in made {
            let (now, node) = (self.driving.now, self.cluster[index].name());
            self.datasets.on_made(now, run.dataset_key(&made.name), made, node, &mut self.outbox);
        }
    }

    /// No node has a dataset among its files, so the catalogue answers for those. Returns false if the answer is of no
    /// use, because the task has to wait for a dataset again.
    pub(super) fn complete_probe(&mut self, answer: &mut Probed) -> bool {
        let Some(run) = self.runs.get(answer.run) else { return true };
        if !run.find_task(answer.task).is_some_and(|task| task.phase.is_probing()) {
            return true;
        }
        for (input, facts) in run.workflow.task(answer.task).inputs().iter().zip(&mut answer.files) {
            if let Some(Remote::Dataset(name)) = Remote::at(input.text()) {
                *facts = match self.datasets.input(&run.dataset_key(name), &self.cluster) {
                    Input::Found(dataset) => {
                        Some(FileFacts { size: dataset.record.size, ..FileFacts::default() })
                    }
                    Input::Gone(_) | Input::Unusable(_) => None,
                };
            }
        }
        !self.remake_datasets_for(answer.run, answer.task)
    }

    /// Has each task run again whose dataset this one reads, if that is gone. Returns true if there is any.
    pub(super) fn remake_datasets_for(&mut self, id: RunId, reader: TaskId) -> bool {
        let is_due = |run: &&Run| {
            run.find_task(reader).is_some_and(|task| task.phase.is_ready() || task.phase.is_probing())
        };
        let Some(run) = self.runs.get(id).filter(is_due) else { return false };
        let gone = |(_, name): (&str, &str)| match self.datasets.input(&run.dataset_key(name), &self.cluster)
        {
            Input::Gone(maker) => Some((maker, name.to_owned())),
            Input::Found(_) | Input::Unusable(_) => None,
        };
        let makers: Vec<_> = run.workflow.task(reader).dataset_inputs().filter_map(gone).collect();
        if !makers.is_empty()
            && let Some(run) = self.runs.get_mut(id)
        {
            run.remake_datasets(&makers, reader);
        }
        !makers.is_empty()
    }
}
