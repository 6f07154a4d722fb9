//! Attempts that must leave their node before they are done, and the checkpoints that let them go on elsewhere.

use std::time::Duration;

use highwater_common::ids::AttemptId;
use highwater_common::link::Orders;
use highwater_common::units::Time;
use highwater_common::workflow::TaskView;

use crate::Scheduler;
use crate::cluster::NodeIndex;
use crate::node::{Delivery, Placed};

/// The last of an allocation's time is left for reports to arrive, and for its agent to go.
pub const CLOSING_TIME: Duration = Duration::from_secs(5);

/// Why an attempt is ended and queued again, at no cost to its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displacement {
    Booking,
    Drain,
    AllocationEnd,
}

impl Displacement {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Booking => "was ended to make way for a booking",
            Self::Drain => "was moved, as its node is drained",
            Self::AllocationEnd => "was moved, as its node's allocation ends",
        }
    }
}

/// How long it takes to get a task off a node with its progress kept. `None` if that cannot be done.
pub fn time_to_move(task: TaskView) -> Option<Duration> {
    Some(task.checkpoint().filter(|_| task.rerun())?.notice().saturating_add(task.grace()))
}

/// How much of an allocation's time a task needs. One that can move needs only enough to make that worth while.
pub fn time_needed(likely: Duration, time_to_move: Option<Duration>) -> Duration {
    let stay = time_to_move.map_or(likely, |it| it.saturating_mul(3).min(likely.max(it + CLOSING_TIME)));
    stay.saturating_add(CLOSING_TIME)
}

impl Scheduler {
    /// Moves the attempts that can go on elsewhere off a node that is drained, or whose allocation is ending.
    pub(crate) fn evacuate(&mut self, index: NodeIndex) {
        let node = &self.cluster[index];
        if !node.record.draining && node.ends_at.is_none() {
            return;
        }
        let due = |placed: &Placed| {
            let id = placed.record.id;
            let lead = self.runs.get(&id.run)?.time_to_move(id.task)?;
            let is_closing = node.ends_at.is_some_and(|end| self.now + lead + CLOSING_TIME >= end);
            let cause = if node.record.draining { Displacement::Drain } else { Displacement::AllocationEnd };
            (node.record.draining || is_closing).then_some((id, cause))
        };
        let is_staying = |placed: &&Placed| {
            placed.displaced.is_none()
                && matches!(placed.delivery, Delivery::Unconfirmed | Delivery::Confirmed)
        };
        for (attempt, cause) in node.attempts.values().filter(is_staying).filter_map(due).collect::<Vec<_>>()
        {
            self.displace(index, attempt, cause);
        }
    }

    pub(crate) fn displace(&mut self, index: NodeIndex, attempt: AttemptId, cause: Displacement) {
        self.cluster.update(index, |node| {
            node.attempts.entry(attempt).and_modify(|placed| placed.displaced = Some(cause));
        });
        self.defer(index, attempt, Delivery::Stopping);
    }

    pub(crate) fn order_checkpoints(&self, now: Time, index: NodeIndex, orders: &mut Orders) {
        let node = &self.cluster[index];
        for (id, placed) in node.attempts.iter().filter(|(_, placed)| placed.takes_checkpoints) {
            let Some(checkpoint) = self.runs[&id.run].workflow.task(id.task).checkpoint() else { continue };
            match placed.delivery {
                Delivery::Withheld => {}
                Delivery::Stopping => orders.suspend.extend(placed.displaced.map(|_| *id)),
                Delivery::Unconfirmed | Delivery::Confirmed => {
                    let interval = checkpoint.interval(node.record.health.risk.time_to_failure(now));
                    orders.checkpoints.push((*id, interval.as_secs_f64()));
                }
            }
        }
    }
}
