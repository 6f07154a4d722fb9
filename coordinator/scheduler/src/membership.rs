//! Nodes joining, draining and leaving, and their leases.

use highwater_common::api::NodeState;
use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, NodeName};
use highwater_common::link::{AttemptResult, Report, Stamp};
use highwater_common::units::Time;

use crate::amount::Amount;
use crate::cluster::NodeIndex;
use crate::node::{Delivery, Node};
use crate::records::{Health, NodeRecord, Record};
use crate::{Scheduler, Timer};

/// A pause of the coordinator is noticed, and allowed for, to within one part in this many of a lease.
const PULSES_PER_LEASE: u32 = 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no node is named {0}. `highwater nodes` lists them")]
pub struct UnknownNode(NodeName);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("another agent is up as the node {0}. Give this one another --name, or stop the other")]
pub struct NameTaken(NodeName);

impl Scheduler {
    /// Takes in a node from the store. Nothing is dispatched until it has been heard or its lease has run out.
    pub fn restore_node(&mut self, now: Time, record: NodeRecord) {
        let state = if record.up { NodeState::Awaited } else { NodeState::Down };
        // One that is down gets a lease's time too, before the files that runs have there count as lost.
        let index = self.cluster.add(Node { lease_end: now + self.config.lease, ..Node::new(record, state) });
        self.watch_health(index);
        if state == NodeState::Awaited {
            self.start_lease(now, index);
        }
    }

    /// From now on the node gets no new work. Its running attempts finish, or move if they take checkpoints.
    pub fn drain(&mut self, node: &NodeName) -> Result<(), UnknownNode> {
        self.set_draining(node, true)
    }

    /// Also ends a back-off or a quarantine.
    pub fn resume(&mut self, node: &NodeName) -> Result<(), UnknownNode> {
        self.set_draining(node, false)
    }

    fn set_draining(&mut self, name: &NodeName, draining: bool) -> Result<(), UnknownNode> {
        let index = self.cluster.find(name).ok_or_else(|| UnknownNode(name.clone()))?;
        self.cluster.update(index, |node| node.record.draining = draining);
        self.on_reshaped(index);
        if draining {
            self.evacuate(index)
        } else {
            self.pardon(index)
        }
        Ok(())
    }

    pub(crate) fn identify(&mut self, report: &Report) -> Result<NodeIndex, NameTaken> {
        let Some(index) = self.cluster.find(&report.node) else {
            return Ok(self.cluster.add(Node::new(node_record(report), NodeState::Down)));
        };
        if self.cluster[index].record.agent != report.agent {
            if self.cluster[index].state != NodeState::Down {
                return Err(NameTaken(report.node.clone()));
            }
            self.cluster.update(index, |node| node.stamp = Stamp::default());
        }
        Ok(index)
    }

    /// Notes that the node is alive, and what it now offers.
    pub(crate) fn renew(&mut self, now: Time, index: NodeIndex, report: &Report) {
        let node = &self.cluster[index];
        let joined_in = if node.state == NodeState::Down || node.record.launcher != report.launcher {
            self.batch
        } else {
            node.joined_in
        };
        let NodeRecord { agent, launcher, offer, .. } = &node.record;
        let (was, is_changed) =
            (node.state, (agent, launcher, offer) != (&report.agent, &report.launcher, &report.offer));
        if was != NodeState::Up || node.stamp.epoch != report.stamp.epoch {
            self.changes.woken.insert(report.node.clone());
        }
        let lease_end = now + self.config.lease;
        self.cluster.update(index, |node| {
            (node.state, node.stamp, node.heard_at, node.lease_end) =
                (NodeState::Up, report.stamp, Some(now), lease_end);
            node.ends_at = report.allocation.as_ref().and_then(|allocation| Some(now + allocation.left?));
        });
        if was == NodeState::Down {
            self.start_lease(now, index);
        }
        if was != NodeState::Up || is_changed {
            self.cluster.update(index, |node| {
                node.pool.resize(Amount::from(&report.offer));
                let (draining, health) = (node.record.draining, std::mem::take(&mut node.record.health));
                (node.record, node.joined_in) =
                    (NodeRecord { draining, health, ..node_record(report) }, joined_in);
            });
            self.on_reshaped(index);
        }
    }

    pub(crate) fn on_reshaped(&mut self, index: NodeIndex) {
        self.changes.records.push(Record::Node(Box::new(self.cluster[index].record.clone())));
        // The task that it held room for may no longer fit it at all.
        if let Some((run, task)) =
            self.cluster[index].hold.as_ref().map(|hold| (hold.run, hold.priority.task))
        {
            self.drop_hold(run, task);
        }
        self.cluster.reshaped();
        self.cluster.freed.insert(index);
        self.touched.extend(self.runs.keys());
    }

    /// Time for which the coordinator stood still, and so could hear nobody, counts against no lease.
    pub(crate) fn allow_for_pause(&mut self, now: Time) {
        let Some(due) = self.pulse.filter(|due| *due <= now) else { return };
        let (pause, longest) = (now - due, now + self.config.lease);
        let interval = self.config.lease / PULSES_PER_LEASE;
        if pause > interval {
            for index in self.cluster.present().map(|(index, _)| index).collect::<Vec<_>>() {
                self.cluster.update(index, |node| node.lease_end = (node.lease_end + pause).min(longest));
            }
        }
        self.pulse = self.cluster.present().next().map(|_| now + interval);
    }

    fn start_lease(&mut self, now: Time, index: NodeIndex) {
        let end = now + self.config.lease;
        self.cluster.update(index, |node| node.lease_end = end);
        self.timers.insert((end, Timer::Lease(index)));
        self.pulse.get_or_insert(now + self.config.lease / PULSES_PER_LEASE);
    }

    /// Reports only move the lease's end. Its timer catches up here, which saves moving that each time.
    pub(crate) fn check_lease(&mut self, now: Time, index: NodeIndex) {
        match &self.cluster[index] {
            node if node.state == NodeState::Down => {}
            node if node.lease_end > now => _ = self.timers.insert((node.lease_end, Timer::Lease(index))),
            node => {
                if node.state == NodeState::Awaited {
                    self.warn_of_unrecorded_starts(index);
                }
                self.weigh_loss(index, "fell silent");
                self.take_down(now, index, "its node fell silent");
            }
        }
    }

    pub(crate) fn take_down(&mut self, now: Time, index: NodeIndex, reason: &str) {
        self.cluster.update(index, |node| (node.state, node.record.up) = (NodeState::Down, false));
        self.on_reshaped(index);
        self.lose_attempts(now, index, &[], reason);
        self.lose_scratch(index);
        self.recall_probes(index);
    }

    pub(crate) fn lose_attempts(
        &mut self,
        now: Time,
        index: NodeIndex,
        survivors: &[AttemptId],
        reason: &str,
    ) {
        let lost: Vec<_> =
            self.cluster[index].attempts.values().map(|placed| (placed.record.id, placed.delivery)).collect();
        for (attempt, delivery) in lost.into_iter().filter(|(attempt, _)| !survivors.contains(attempt)) {
            match delivery {
                Delivery::Withheld => _ = self.on_declined(index, attempt, None),
                _ => self.on_result(now, index, attempt, AttemptResult::unmeasured(Outcome::Lost, reason)),
            }
        }
    }
}

fn node_record(report: &Report) -> NodeRecord {
    let Report { node, agent, launcher, offer, .. } = report;
    NodeRecord {
        name: node.clone(),
        agent: *agent,
        launcher: *launcher,
        offer: offer.clone(),
        up: true,
        draining: false,
        health: Health::default(),
    }
}
