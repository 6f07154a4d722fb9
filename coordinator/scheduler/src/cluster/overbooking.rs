//! Follows the attempts that have a forecast, and keeps track of the nodes on which more may fit beside them.

use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::link::AttemptResult;
use highwater_common::units::Bytes;

use super::{Cluster, Node, NodeIndex};
use crate::records::AttemptRecord;
use crate::timeline::Owner;

/// In a cluster with more nodes, placement looks at a node's forecasts only just after its claims have changed.
const SMALL_CLUSTER: usize = 16;

impl Node {
    pub fn can_pause(&self) -> bool {
        self.record.offer.enforcement != Enforcement::Watchdog
    }

    /// A booking must find its room free, so a node that has one is not overbooked.
    pub fn may_be_overbooked(&self) -> bool {
        self.can_pause() && self.timeline.bookings().is_empty()
    }
}

impl Cluster {
    /// Takes in what the node guarantees to an attempt that has a forecast.
    pub fn follow_claim(&mut self, index: NodeIndex, owner: Owner, guaranteed: Bytes) {
        self.update(index, |node| node.timeline.follow(owner, guaranteed));
    }

    /// Lists the nodes on which a task may fit over time, although its peak is not free.
    pub fn with_forecasts(&self) -> impl Iterator<Item = NodeIndex> {
        self.changed_with_forecasts.iter().copied().filter(|index| self[*index].timeline.has_forecasts())
    }

    /// Call it when nothing more can start. A look at forecasts is costly, and each node soon reports again.
    pub fn on_placement_done(&mut self) {
        if self.node_count() > SMALL_CLUSTER {
            self.changed_with_forecasts.clear();
        }
    }

    /// A node keeps a run within its `--memory` by pausing its attempts, but it knows nothing of those on other nodes.
    pub fn may_overbook_bounds(&self) -> bool {
        self.node_count() == 1 && self.all().all(|(_, node)| node.may_be_overbooked())
    }

    /// Returns the standard deviations by which the sum of forecasts must stay below a capacity.
    pub fn caution(&self) -> f64 {
        self.caution.deviations()
    }

    /// Has the caution learn from an attempt that has ended.
    pub fn steer_overbooking(&mut self, index: NodeIndex, record: &AttemptRecord, result: &AttemptResult) {
        if record.forecast.is_some() || self[index].timeline.has_forecasts() {
            let was_killed_early = result.outcome == Outcome::OutOfMemory
                && result.cap.is_some_and(|cap| cap < record.claim.memory);
            self.caution.observe(result, was_killed_early || result.outcome == Outcome::GaveWay);
        }
    }
}
