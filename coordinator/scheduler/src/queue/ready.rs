//! A ready queue has those tasks of a run that may use the same nodes. Tasks that wait for other nodes are in other
//! queues, so however many those are, they cannot keep placement from seeing these.

use std::collections::BTreeSet;
use std::ops::Bound;

use highwater_common::ids::TaskId;

use super::eligible::EligibleNodes;
use crate::constraint::{Affinity, Constraint};
use crate::priority::Priority;

#[derive(Debug, Default)]
pub struct ReadyQueue {
    pub constraint: Constraint,
    pub affinity: Affinity,
    pub eligible: EligibleNodes,
    /// The tasks that wait only for room.
    pub ready: BTreeSet<Priority>,
    /// The tasks whose files no node has been asked to look at yet.
    pub unprobed: BTreeSet<TaskId>,
    /// The tasks that no node in service is large enough for.
    pub too_large: BTreeSet<TaskId>,
}

impl ReadyQueue {
    /// Whether its tasks may use only nodes that are named, so that no others need be looked at.
    pub fn names_nodes(&self) -> bool {
        !self.constraint.nodes.is_empty() || self.affinity != Affinity::Anywhere
    }

    /// Lists the ready tasks that come after this one.
    pub fn after(&self, priority: Priority) -> impl Iterator<Item = Priority> {
        self.ready.range((Bound::Excluded(priority), Bound::Unbounded)).copied()
    }

    /// Returns the first task that waits, if the queue has no node in service at all.
    pub fn first_without_node(&self) -> Option<TaskId> {
        let first = self.ready.first().map(|priority| priority.task).or(self.unprobed.first().copied());
        first.filter(|_| self.eligible.nodes.is_empty())
    }
}
