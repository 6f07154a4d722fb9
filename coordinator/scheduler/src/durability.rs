//! Which orders must wait for the disk, so that a crash of the coordinator runs no task twice.
//!
//! Most starts do not wait. A restarted coordinator hears each node that it knows, and that node reports the
//! attempt together with the results that led to it. A start waits only where the node could not do that.

use highwater_common::ids::{AttemptId, RunId, TaskId};
use highwater_common::link::Cap;

use crate::Scheduler;
use crate::cluster::NodeIndex;
use crate::node::Delivery;
use crate::run::Run;

/// Numbers the sets of changes that are handed to the store, which keeps them in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Batch(u64);

impl Batch {
    /// It has the runs that were restored from the store.
    pub(crate) const FIRST: Self = Self(1);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Where the end of a task, or of its latest attempt, can be learned again after a crash.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub batch: Batch,
    /// The node that keeps it until that batch is on disk. `None` where the coordinator concluded it.
    pub witness: Option<NodeIndex>,
}

/// A change to a node's orders that waits for a batch.
#[derive(Debug)]
pub struct Deferred {
    batch: Batch,
    node: NodeIndex,
    attempt: AttemptId,
    delivery: Delivery,
}

impl Scheduler {
    pub(crate) fn must_withhold(&self, run: &Run, task: TaskId, node: NodeIndex, cap: Cap) -> bool {
        let is_known_there = |task: &TaskId| {
            let evidence = run.task(*task).evidence;
            evidence.batch <= self.stored || evidence.witness == Some(node)
        };
        let view = run.workflow.task(task);
        !view.rerun()
            // A node's report does not say what a stage has claimed there.
            || matches!(cap, Cap::Shared { .. })
            || run.arrived_in.max(self.cluster[node].joined_in) > self.stored
            || !view.parents().iter().chain([&task]).all(is_known_there)
    }

    /// While there is a `cause`, such as a full disk, the store could not keep results, so nothing starts.
    pub fn hold_starts(&mut self, cause: Option<String>) {
        self.store_obstacle = cause;
    }

    /// For a cancel that survives a crash without the store, so that the run's attempts can be ended at once.
    pub fn on_stored_cancel(&mut self, id: RunId) {
        self.on_cancel(id);
        for (node, attempt) in self.runs.get(&id).into_iter().flat_map(|run| run.running.values()) {
            self.cluster.update(*node, |node| {
                node.attempts.entry(*attempt).and_modify(|placed| placed.delivery = Delivery::Stopping);
            });
            self.changes.woken.insert(self.cluster[*node].name().clone());
        }
    }

    /// For a node that was awaited after a restart, and has lost its own record too. Starts that had not reached the
    /// store are then known to nobody, so each run that could have had one says so.
    pub(crate) fn warn_of_unrecorded_starts(&mut self, node: NodeIndex) {
        let notice = format!(
            "The coordinator was restarted, and {} has lost its own record of attempts. A task that started there \
             just before may run again, with no earlier attempt shown.",
            self.cluster[node].name()
        );
        // A run that has come since the restart has not started anything yet, as nodes were still awaited.
        for run in self.runs.values_mut().filter(|run| run.arrived_in == Batch::FIRST) {
            if !run.record.notices.contains(&notice) {
                run.record.notices.push(notice.clone());
                self.touched.insert(run.record.id);
            }
        }
    }

    /// Changes what a node is told of an attempt, once all that has happened so far is on disk.
    pub(crate) fn defer(&mut self, node: NodeIndex, attempt: AttemptId, delivery: Delivery) {
        let batch = self.expect_stored(true);
        self.deferred.push_back(Deferred { batch, node, attempt, delivery });
    }

    /// Asks to be told when the batch that is being gathered is on disk, even if it is empty.
    pub(crate) fn expect_stored(&mut self, is_urgent: bool) -> Batch {
        self.changes.is_urgent |= is_urgent;
        *self.changes.batch.insert(self.batch)
    }

    /// This batch, and every one before it, is on disk.
    pub fn on_stored(&mut self, batch: Batch) {
        self.stored = self.stored.max(batch);
        while self.deferred.front().is_some_and(|first| first.batch <= batch)
            && let Some(Deferred { node, attempt, delivery, .. }) = self.deferred.pop_front()
        {
            self.cluster.update(node, |node| {
                node.attempts.entry(attempt).and_modify(|placed| placed.delivery = delivery);
            });
            self.changes.woken.insert(self.cluster[node].name().clone());
        }
    }
}
