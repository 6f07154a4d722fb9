//! Nodes joining, draining, going down and being forgotten, and the leases that show whether they are alive.

use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::NodeName;
use highwater_common::link::{Report, Stamp};
use highwater_common::units::Time;

use super::state::Timer;
use super::{Cluster, Node, NodeIndex};
use crate::outbox::Outbox;
use crate::records::{Health, NodeRecord, Record};

/// The coordinator checks this many times per lease whether it has itself stood still.
const HEARTBEATS_PER_LEASE: u32 = 10;
/// A node that has been down for this long is forgotten, unless it is drained or booked.
const FORGET_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no node is named {0}. `highwater nodes` lists them")]
pub struct UnknownNode(NodeName);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("another agent is up as the node {0}. Give this one another --name, or stop the other")]
pub struct NameTaken(NodeName);

fn record_from(report: &Report) -> NodeRecord {
    NodeRecord {
        name: report.node.clone(),
        agent: report.agent,
        launcher: report.launcher,
        offer: report.offer.clone(),
        up: true,
        down_since: None,
        draining: false,
        health: Health::default(),
    }
}

impl Cluster {
    /// Takes in a node from the store. If it was up, it is awaited until it reports or its lease runs out.
    pub fn restore_node(&mut self, now: Time, record: NodeRecord, outbox: &mut Outbox) {
        let state = if record.up { NodeState::Awaited } else { NodeState::Down };
        // A node that is down gets a lease too, before the files that runs have there count as lost.
        let index = self.add(Node { lease_end: now + self.lease, ..Node::new(record, state) });
        self.watch_health(index);
        match (state, self[index].record.down_since) {
            (NodeState::Down, Some(since)) => {
                // The coordinator may itself have been away for that long, so the node gets its lease in any case.
                let due = (since + FORGET_AFTER).max(now + self.lease);
                self.timers.set(due, Timer::ForgetIfStillDown(index));
            }
            (NodeState::Down, None) => self.mark_down(now, index, outbox),
            _ => self.start_lease(now, index),
        }
    }

    /// Finds the node that sent a report, or adds it as a node that is not up yet.
    pub fn identify(&mut self, report: &Report) -> Result<NodeIndex, NameTaken> {
        let Some(index) = self.find(&report.node) else {
            return Ok(self.add(Node::new(record_from(report), NodeState::Down)));
        };
        if self[index].record.agent != report.agent {
            if self[index].state != NodeState::Down {
                return Err(NameTaken(report.node.clone()));
            }
            self.update(index, |node| node.stamp = Stamp::default());
        }
        Ok(index)
    }

    /// Notes that the node is alive, and what it now offers.
    pub fn renew_lease(&mut self, now: Time, index: NodeIndex, report: &Report, outbox: &mut Outbox) {
        let node = &self[index];
        let (was_up, was_down) = (node.state == NodeState::Up, node.state == NodeState::Down);
        let has_new_launcher = node.record.launcher != report.launcher;
        let has_changed =
            has_new_launcher || node.record.agent != report.agent || node.record.offer != report.offer;
        if !was_up || node.stamp.epoch != report.stamp.epoch {
            outbox.wake(&report.node);
        }
        let lease_end = now + self.lease;
        self.update(index, |node| {
            node.state = NodeState::Up;
            node.stamp = report.stamp;
            node.heard_at = Some(now);
            node.lease_end = lease_end;
            node.ends_at = report.allocation.as_ref().and_then(|allocation| Some(now + allocation.left?));
            if was_down || has_new_launcher {
                node.joined_in = outbox.batch();
            }
        });
        if was_down {
            self.start_lease(now, index);
        }
        if !was_up || has_changed {
            self.reshape(index, outbox, |node| {
                let health = std::mem::take(&mut node.record.health);
                node.record = NodeRecord { draining: node.record.draining, health, ..record_from(report) };
                node.resize_timeline();
            });
        }
    }

    /// Starts or ends a drain. Ending one also ends a back-off or a quarantine.
    pub fn set_draining(
        &mut self,
        now: Time,
        name: &NodeName,
        draining: bool,
        outbox: &mut Outbox,
    ) -> Result<(), UnknownNode> {
        let index = self.find(name).ok_or_else(|| UnknownNode(name.clone()))?;
        self.reshape(index, outbox, |node| node.record.draining = draining);
        if draining {
            self.evacuate(now, index, outbox);
        } else {
            self.clear_health(index, outbox);
        }
        Ok(())
    }

    /// The caller must then take the node's attempts, scratch and probes away.
    pub fn mark_down(&mut self, now: Time, index: NodeIndex, outbox: &mut Outbox) {
        self.reshape(index, outbox, |node| {
            node.state = NodeState::Down;
            node.record.up = false;
            node.record.down_since = Some(now);
        });
        self.timers.set(now + FORGET_AFTER, Timer::ForgetIfStillDown(index));
    }

    /// Removes a node that is down, unless a booking names it.
    pub fn forget_if_unused(&mut self, index: NodeIndex, outbox: &mut Outbox) {
        if !self[index].is_in_use() {
            outbox.store(Record::NoNode(self[index].name().clone()));
            self.remove(index);
        }
    }

    /// Makes a change to a node that is stored, and that may change which tasks the node can ever run.
    pub(super) fn reshape(&mut self, index: NodeIndex, outbox: &mut Outbox, change: impl FnOnce(&mut Node)) {
        self.update(index, change);
        outbox.store(Record::Node(Box::new(self[index].record.clone())));
        // The task that the node holds room for may no longer fit there at all.
        self.drop_hold_on(index);
        self.change_shape();
        self.note_freed(index);
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.next_due().into_iter().chain(self.heartbeat).min()
    }

    /// Runs the cluster's timers. It stops at a node whose lease has run out, and returns that for the caller to take
    /// down. Call it until it returns `None`.
    pub fn next_silent_node(&mut self, now: Time, outbox: &mut Outbox) -> Option<NodeIndex> {
        self.allow_for_own_pause(now);
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::BookingOpensOrCloses => self.advance_calendar(now, outbox),
                Timer::ProbationStarts(index) => self.start_probation(now, index, outbox),
                Timer::ForgetIfStillDown(index) => self.forget_if_long_down(now, index, outbox),
                Timer::LeaseEnds(index) if self[index].state == NodeState::Down => {}
                // A report moves only `lease_end`, which is cheaper than moving the timer too.
                Timer::LeaseEnds(index) if self[index].lease_end > now => {
                    self.timers.set(self[index].lease_end, timer);
                }
                Timer::LeaseEnds(index) => return Some(index),
            }
        }
        None
    }

    fn forget_if_long_down(&mut self, now: Time, index: NodeIndex, outbox: &mut Outbox) {
        let node = &self[index];
        let is_long_down = node.record.down_since.is_some_and(|since| since + FORGET_AFTER <= now);
        if !is_long_down || self.find(node.name()) != Some(index) {
            return;
        }
        // A drained node that came back as a new one would get work, against its operator's wish.
        if node.record.draining || node.is_in_use() {
            self.timers.set(now + FORGET_AFTER, Timer::ForgetIfStillDown(index));
        } else {
            self.forget_if_unused(index, outbox);
        }
    }

    /// Extends every lease by the time for which the coordinator stood still, and so could hear no node.
    fn allow_for_own_pause(&mut self, now: Time) {
        let Some(due) = self.heartbeat.filter(|due| *due <= now) else { return };
        let (pause, interval) = (now - due, self.lease / HEARTBEATS_PER_LEASE);
        if pause > interval {
            let longest = now + self.lease;
            let present: Vec<NodeIndex> = self.present().map(|(index, _)| index).collect();
            for index in present {
                self.update(index, |node| node.lease_end = (node.lease_end + pause).min(longest));
            }
        }
        let has_leases = self.present().next().is_some();
        self.heartbeat = has_leases.then_some(now + interval);
    }

    fn start_lease(&mut self, now: Time, index: NodeIndex) {
        self.timers.set(self[index].lease_end, Timer::LeaseEnds(index));
        self.heartbeat.get_or_insert(now + self.lease / HEARTBEATS_PER_LEASE);
    }
}
