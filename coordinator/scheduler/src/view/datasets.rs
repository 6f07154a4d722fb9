//! The state of datasets, and what they have to do with a task's wait.

use highwater_common::api;
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use uuid::Uuid;

use super::View;
use crate::datasets::PutProgress;
use crate::records::DatasetKey;
use crate::run::Run;

impl View<'_> {
    /// Lists one owner's datasets, or everybody's.
    pub fn datasets(&self, owner: Option<&str>) -> Vec<api::Dataset> {
        match owner {
            Some(owner) => self.datasets.of_owner(owner).map(|dataset| dataset.view(self.cluster)).collect(),
            None => self.datasets.list().map(|dataset| dataset.view(self.cluster)).collect(),
        }
    }

    pub fn dataset(&self, key: &DatasetKey) -> Option<api::Dataset> {
        Some(self.datasets.named(key)?.view(self.cluster))
    }

    pub fn dataset_keys<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a DatasetKey> {
        self.datasets.of_owner(owner).map(|dataset| &dataset.record.key)
    }

    /// Returns `None` unless this put is under way.
    pub fn put_progress(&self, id: Uuid) -> Option<PutProgress> {
        self.datasets.put_progress(id, self.cluster)
    }

    /// Returns whether a session is a put, or `None` unless it is open and is the caller's.
    pub fn is_put(&self, session: Uuid, caller: &str) -> Option<bool> {
        self.datasets.is_put(session, caller)
    }

    /// Whether an exit would lose a dataset, or break off a put or a get.
    pub fn has_datasets_in_use(&self) -> bool {
        self.datasets.is_in_use()
    }

    /// Whether there may be more room for datasets in a moment, as nodes give up blocks or report after a restart.
    pub fn expects_room_for_datasets(&self) -> bool {
        self.datasets.is_freeing_memory() || self.cluster.awaits_nodes()
    }

    /// For a task that no node can hold. Returns the cause if datasets have memory that the task could use.
    pub(super) fn why_datasets_keep_out(&self, run: &Run, task: TaskId) -> Option<String> {
        let nodes =
            self.queue[run.id()].queue_of(task).eligible.nodes.iter().map(|node| &self.cluster[*node]);
        let most = nodes.clone().map(|node| node.capacity().memory).max()?;
        let with_datasets =
            nodes.filter(|node| node.dataset_memory > Bytes::ZERO && node.record.offer.memory > most);
        let node = with_datasets.max_by_key(|node| node.record.offer.memory)?;
        Some(format!(
            "{} needs more than the {most} that datasets leave: they hold {} of the {} on {}. `highwater data list` \
             shows them, and `highwater data remove` frees their memory.",
            run.workflow.task(task).name(),
            node.dataset_memory,
            node.record.offer.memory,
            node.name()
        ))
    }
}
