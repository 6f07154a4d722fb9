//! Chooses the best node among those on which a task can start now.

use std::cell::Cell;
use std::cmp::Reverse;
use std::time::Duration;

use super::{Candidate, Prospect, Situation};
use crate::cluster::NodeIndex;

/// If nodes differ in more than memory, this many are compared for each count of free cpus.
const NODE_CHOICES: usize = 64;
/// The risk of nodes is ignored for tasks that are shorter than this.
const LONG_TASK: Duration = Duration::from_secs(60);

/// Why a task cannot start on any node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Each node is too full, takes no work, or holds its room for another task. A similar task would fare the same.
    NoRoom,
    /// Some node refuses for a reason that is particular to this task.
    Particular,
}

impl Situation<'_> {
    pub(super) fn can_start_on(&self, candidate: &Candidate, node: NodeIndex) -> bool {
        candidate.inputs.as_ref().is_none_or(|inputs| inputs.are_on(node))
            && Prospect::now(self.now, candidate, &self.cluster[node]).wait_reason().is_none()
    }

    pub(super) fn choose_node(&self, candidate: &Candidate) -> Result<NodeIndex, Refusal> {
        let (cluster, queue) = (self.cluster, self.queue.queue_of(candidate.task()));
        // A node with room may be ruled out by the other users of the run's scratch, which differ from run to run.
        let is_kept_from_room = queue.constraint.uses_scratch && cluster.has_free(&candidate.need.amount);
        let refusal = Cell::new(if is_kept_from_room { Refusal::Particular } else { Refusal::NoRoom });
        let accepts = |node: &NodeIndex| {
            let reason = Prospect::now(self.now, candidate, &cluster[*node]).wait_reason();
            if reason.is_some_and(|reason| !reason.applies_to_similar_tasks()) {
                refusal.set(Refusal::Particular);
            }
            reason.is_none()
        };
        let preference = |node: &NodeIndex| self.preference(candidate, *node);
        let chosen = if let Some(pinned) = candidate.pinned {
            Some(pinned).filter(accepts)
        } else if let Some(held) = cluster.node_held_for(self.run.id(), candidate.task()).filter(accepts) {
            Some(held)
        } else if queue.names_nodes() || queue.constraint.uses_scratch {
            queue.eligible.nodes.iter().copied().filter(accepts).min_by_key(preference)
        } else {
            let minds_risk = cluster.has_risky_nodes() && candidate.need.duration >= Some(LONG_TASK);
            let differ_in_memory_only =
                cluster.is_equally_fast() && candidate.booking.is_none() && !minds_risk;
            let choices = if differ_in_memory_only { 1 } else { NODE_CHOICES };
            let groups = cluster.with_free(&candidate.need.amount);
            let with_peak_free = groups.flat_map(|nodes| nodes.filter(accepts).take(choices));
            (with_peak_free.min_by_key(preference))
                .or_else(|| cluster.with_forecasts().filter(accepts).min_by_key(preference))
        };
        chosen.ok_or(refusal.get())
    }

    /// The least value is best: a node where the task is in its own booking, then the safest, then the fastest, and
    /// then the emptiest, which leaves learned tasks the most to borrow.
    pub(super) fn preference(&self, candidate: &Candidate, index: NodeIndex) -> impl Ord + use<> {
        let node = &self.cluster[index];
        (
            !Prospect::now(self.now, candidate, node).is_in_own_booking(),
            candidate.exposure(self.now, node),
            // The bits of positive floats sort as the numbers do.
            node.pace.to_bits(),
            Reverse((node.timeline.free().memory, node.timeline.unguaranteed())),
            index,
        )
    }
}
