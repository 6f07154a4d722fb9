//! Chooses the node on which to hold room for a task that cannot start.

use highwater_common::ids::TaskId;

use super::{Candidate, Prospect, Situation};
use crate::cluster::{Cluster, NodeIndex};
use crate::kinds::UNKNOWN_DURATION;
use crate::timeline::Hold;

const MOST_HOLDS_PER_RUN: usize = 8;
/// This many nodes are compared for a hold.
const NODE_CHOICES: usize = 32;

pub enum HoldChange {
    None,
    /// No node is worth waiting for, so any hold that the task has is given up.
    Drop,
    /// Hold room on this node. If the run has as many holds as it may, its last task gives its hold up.
    Hold {
        node: NodeIndex,
        replaces: Option<TaskId>,
    },
}

impl Situation<'_> {
    /// Holds the node where the task should fit soonest, unless its run holds enough for tasks that go before it.
    pub(super) fn choose_hold(&self, candidate: &Candidate) -> HoldChange {
        let (cluster, id, task) = (self.cluster, self.run.id(), candidate.task());
        let prospect = |node: NodeIndex| Prospect::once_there_is_room(self.now, candidate, &cluster[node]);
        let is_worth_holding = |node: &NodeIndex| {
            let has_inputs = candidate.inputs.is_none() || candidate.pinned == Some(*node);
            has_inputs && prospect(*node).wait_reason().is_none()
        };
        if let Some(node) = cluster.node_held_for(id, task).filter(is_worth_holding) {
            let is_current =
                cluster[node].timeline.hold().is_some_and(|hold| hold.amount == candidate.need.amount);
            return if is_current { HoldChange::None } else { HoldChange::Hold { node, replaces: None } };
        }
        let holders = || cluster.holds_of(id).map(|(holder, _)| self.queue.priority(holder));
        let last_holder = holders().max().filter(|_| holders().count() >= MOST_HOLDS_PER_RUN);
        if last_holder.is_some_and(|last| last < candidate.contender.priority) {
            return HoldChange::None;
        }
        let nodes = match &candidate.pinned {
            Some(pinned) => std::slice::from_ref(pinned),
            None => &self.queue.queue_of(task).eligible.nodes,
        };
        // Different tasks compare different nodes of a large cluster.
        let (before, after) = nodes.split_at(task.index() % nodes.len().max(1));
        let choices = after.iter().chain(before).copied().filter(is_worth_holding).take(NODE_CHOICES);
        let Some(node) = choices.min_by_key(|node| (prospect(*node).start(), *node)) else {
            return HoldChange::Drop;
        };
        let takes_over_own = cluster[node].timeline.hold().is_some_and(|hold| hold.holder.run == id);
        HoldChange::Hold { node, replaces: last_holder.filter(|_| !takes_over_own).map(|last| last.task) }
    }
}

impl HoldChange {
    pub(super) fn apply(self, candidate: Candidate, cluster: &mut Cluster) {
        let Candidate { contender: holder, need, .. } = candidate;
        match self {
            Self::None => {}
            Self::Drop => cluster.drop_hold(holder.run, holder.task()),
            Self::Hold { node, replaces } => {
                if let Some(replaced) = replaces {
                    cluster.drop_hold(holder.run, replaced);
                }
                let expected = cluster[node].paced(need.duration.unwrap_or(UNKNOWN_DURATION));
                cluster.hold(node, Hold { holder, amount: need.amount, expected });
            }
        }
    }
}
