//! What runs on each node: attempts and scratch folders with their claims, and how far their orders have got.

use std::time::Duration;

use highwater_common::curve::Point;
use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{LEARNED_FLOOR, Usage};
use highwater_common::units::{Bytes, Time};

use super::node::CLOSING_TIME;
use super::state::DeferredOrder;
use super::{Cluster, Delivery, Eviction, Node, NodeAttempt, NodeIndex};
use crate::amount::Amount;
use crate::outbox::{Batch, Outbox};
use crate::records::AttemptRecord;
use crate::timeline::{Claim, Owner};

/// An attempt to add to a node. The fields are explained at [`NodeAttempt`].
pub struct NewAttempt {
    pub record: AttemptRecord,
    pub claim: Claim,
    pub delivery: Delivery,
    pub takes_checkpoints: bool,
    pub time_to_move: Option<Duration>,
}

/// Finds the claim that an attempt shares with others of its `full-parallel` stage, if they are on the node already.
fn shared_claim(node: &Node, record: &AttemptRecord) -> Option<Owner> {
    if !record.shares_cap() {
        return None;
    }
    // After a restart the stages are planned anew, so they may differ from a stage that is still running.
    let is_of_same_stage = |other: &AttemptRecord| {
        other.shares_cap()
            && other.id.run == record.id.run
            && other.group == record.group
            && other.claim == record.claim
    };
    node.attempts.values().find(|other| is_of_same_stage(&other.record)).map(|other| other.claim)
}

impl Cluster {
    /// Returns the key of the attempt's claim.
    pub fn add_attempt(&mut self, index: NodeIndex, attempt: NewAttempt, outbox: &mut Outbox) -> Owner {
        let NewAttempt { record, claim, delivery, takes_checkpoints, time_to_move } = attempt;
        let id = record.id;
        let owner = shared_claim(&self[index], &record).unwrap_or(Owner::Attempt(id));
        let (used, eviction) = (Bytes::ZERO, None);
        self.update(index, |node| {
            node.timeline.claim(owner, claim);
            let attempt = NodeAttempt {
                record,
                claim: owner,
                delivery,
                used,
                eviction,
                takes_checkpoints,
                time_to_move,
            };
            node.attempts.insert(id, attempt);
        });
        match delivery {
            Delivery::Withheld => self.deliver_once_stored(index, id, Delivery::Unconfirmed, outbox),
            Delivery::Unconfirmed | Delivery::Stopping => outbox.wake(self[index].name()),
            Delivery::Confirmed => {}
        }
        owner
    }

    /// Removes an attempt, and releases its claim unless other attempts share that.
    pub fn remove_attempt(&mut self, now: Time, index: NodeIndex, id: AttemptId) -> Option<NodeAttempt> {
        self.update(index, |node| {
            let removed = node.attempts.remove(&id)?;
            node.paused_ids.remove(&id);
            node.used_at = Some(now);
            let is_still_shared = removed.record.shares_cap()
                && node.attempts.values().any(|other| other.claim == removed.claim);
            if !is_still_shared {
                node.timeline.release(removed.claim);
            }
            Some(removed)
        })
    }

    /// Changes what the node is told about an attempt, at once.
    pub fn deliver(&mut self, index: NodeIndex, id: AttemptId, delivery: Delivery, outbox: &mut Outbox) {
        self.update(index, |node| {
            if let Some(attempt) = node.attempts.get_mut(&id) {
                attempt.delivery = delivery;
            }
        });
        outbox.wake(self[index].name());
    }

    /// Changes what the node is told about an attempt, once all that has happened so far is on disk.
    pub fn deliver_once_stored(
        &mut self,
        node: NodeIndex,
        attempt: AttemptId,
        delivery: Delivery,
        outbox: &mut Outbox,
    ) {
        let batch = outbox.await_storage(true);
        self.deferred_orders.push_back(DeferredOrder { batch, node, attempt, delivery });
    }

    /// Sends the orders that have waited for this batch or an earlier one.
    pub fn on_stored(&mut self, batch: Batch, outbox: &mut Outbox) {
        while self.deferred_orders.front().is_some_and(|first| first.batch <= batch)
            && let Some(order) = self.deferred_orders.pop_front()
        {
            self.deliver(order.node, order.attempt, order.delivery, outbox);
        }
    }

    pub fn evict(&mut self, index: NodeIndex, id: AttemptId, eviction: Eviction, outbox: &mut Outbox) {
        self.update(index, |node| {
            if let Some(attempt) = node.attempts.get_mut(&id) {
                attempt.eviction = Some(eviction);
            }
        });
        self.deliver_once_stored(index, id, Delivery::Stopping, outbox);
    }

    /// Evicts the attempts that can go on elsewhere from a node that is draining, or whose allocation is ending.
    pub fn evacuate(&mut self, now: Time, index: NodeIndex, outbox: &mut Outbox) {
        let node = &self[index];
        let eviction = match node.ends_at {
            _ if node.record.draining => Eviction::Drain,
            Some(_) => Eviction::AllocationEnd,
            None => return,
        };
        let must_move = |attempt: &&NodeAttempt| {
            let Some(time_to_move) = attempt.time_to_move else { return false };
            let is_running = matches!(attempt.delivery, Delivery::Unconfirmed | Delivery::Confirmed);
            let is_time_up = node.ends_at.is_some_and(|end| now + time_to_move + CLOSING_TIME >= end);
            is_running && attempt.eviction.is_none() && (node.record.draining || is_time_up)
        };
        let moving: Vec<AttemptId> =
            node.attempts.values().filter(must_move).map(|attempt| attempt.record.id).collect();
        for attempt in moving {
            self.evict(index, attempt, eviction, outbox);
        }
    }

    /// Takes in what a node reports as running. It calls `on_use` with each known attempt's earlier and present use
    /// of memory. The attempts that it does not know are stale, and their memory is claimed until they are gone.
    pub fn note_usage(
        &mut self,
        now: Time,
        index: NodeIndex,
        running: &[Usage],
        outbox: &mut Outbox,
        mut on_use: impl FnMut(AttemptId, Bytes, Bytes),
    ) {
        let was_stale = self[index].stale_memory();
        let mut stale = Bytes::ZERO;
        self.update(index, |node| {
            for &Usage { attempt: id, used, reserved, cap, heap, age, .. } in running {
                let Some(attempt) = node.attempts.get_mut(&id) else {
                    stale += reserved.max(LEARNED_FLOOR);
                    continue;
                };
                on_use(id, attempt.used, used);
                attempt.used = used;
                if used > Bytes::ZERO {
                    attempt.record.curve.add(age, Point { used, reserved, cap, heap });
                }
                if attempt.delivery == Delivery::Unconfirmed {
                    attempt.delivery = Delivery::Confirmed;
                }
            }
            if stale != was_stale {
                node.timeline.release(Owner::StaleAttempts);
            }
            if stale > Bytes::ZERO {
                node.timeline
                    .claim(Owner::StaleAttempts, Claim::new(Amount::memory(stale), now, Duration::ZERO));
            }
        });
        // Orders that leave an attempt out make the node end it.
        if stale > was_stale {
            outbox.wake(self[index].name());
        }
    }

    pub fn grow_claim(&mut self, index: NodeIndex, owner: Owner, extra: Bytes) {
        self.update(index, |node| node.timeline.grow(owner, extra));
    }

    pub fn set_holding_off(&mut self, index: NodeIndex, is_holding_off: bool) {
        if self[index].is_holding_off != is_holding_off {
            self.update(index, |node| node.is_holding_off = is_holding_off);
        }
    }

    pub fn add_scratch(&mut self, index: NodeIndex, run: RunId, claim: Claim) {
        self.update(index, |node| {
            node.scratch = Some(run);
            node.timeline.claim(Owner::Scratch(run), claim);
        });
    }

    pub fn remove_scratch(&mut self, index: NodeIndex, outbox: &mut Outbox) {
        self.update(index, |node| {
            if let Some(run) = node.scratch.take() {
                node.timeline.release(Owner::Scratch(run));
            }
        });
        outbox.wake(self[index].name());
    }
}
