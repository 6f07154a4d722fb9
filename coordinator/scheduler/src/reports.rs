//! What agents report, and what follows when they stop: joining, results, growth, adoption and leases.

use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, NodeName};
use highwater_common::link::{AttemptResult, Cap, End, LEARNED_FLOOR, Report, Stamp, Usage};
use highwater_common::units::{Bytes, Time};

use crate::amount::Amount;
use crate::attempts::new_record;
use crate::cluster::NodeIndex;
use crate::forecast::Passage;
use crate::node::{Delivery, Node, Placed};
use crate::records::{NodeRecord, Record};
use crate::run::Phase;
use crate::{Scheduler, Timer};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("another agent is up as the node {0}. Give this one another --name, or stop the other")]
pub struct NameTaken(NodeName);

impl Scheduler {
    /// Takes in a node from the store. Nothing is dispatched until it has been heard or its lease has run out.
    pub fn restore_node(&mut self, now: Time, record: NodeRecord) {
        let state = if record.up { NodeState::Awaited } else { NodeState::Down };
        let index = self.cluster.add(Node::new(record, state));
        if state == NodeState::Awaited {
            self.start_lease(now, index);
        }
    }

    pub fn on_report(&mut self, now: Time, mut report: Report) -> Result<(), NameTaken> {
        let index = self.identify(&report)?;
        let is_latest = report.stamp > self.cluster[index].stamp;
        let launcher_changed = report.launcher != self.cluster[index].record.launcher;
        if is_latest {
            self.renew(now, index, &report);
        }
        let mut declined = Vec::new();
        for ended in std::mem::take(&mut report.ended) {
            match ended.end {
                End::Declined => declined.extend(self.on_declined(index, ended.attempt)),
                End::Ran(result) => {
                    self.adopt(now, index, ended.attempt, result.reserved, result.duration);
                    self.on_result(now, index, ended.attempt, *result);
                }
            }
        }
        self.on_probed(index, &report.probed);
        if !is_latest {
            return Ok(());
        }
        if launcher_changed {
            let survivors: Vec<AttemptId> = report.running.iter().map(|usage| usage.attempt).collect();
            self.lose_attempts(now, index, &survivors, "its node's agent was restarted without it");
        }
        self.note_usage(now, index, &report.running);
        let paused = declined.iter().any(|amount| amount.fits_in(self.cluster[index].pool.free()));
        if self.cluster.update(index, |node| std::mem::replace(&mut node.paused, paused)) {
            self.cluster.freed.insert(index);
        }
        if report.leaving {
            self.take_down(now, index, "its node's agent was stopped");
        }
        Ok(())
    }

    fn identify(&mut self, report: &Report) -> Result<NodeIndex, NameTaken> {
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
    fn renew(&mut self, now: Time, index: NodeIndex, report: &Report) {
        let (record, node) = (node_record(report), &self.cluster[index]);
        let (was, is_changed) = (node.state, node.record != record);
        if was != NodeState::Up || node.stamp.epoch != report.stamp.epoch {
            self.changes.woken.insert(report.node.clone());
        }
        let lease_end = now + self.config.lease;
        self.cluster.update(index, |node| {
            (node.state, node.stamp, node.heard_at, node.lease_end) =
                (NodeState::Up, report.stamp, Some(now), lease_end);
        });
        if was == NodeState::Down {
            self.start_lease(now, index);
        }
        if was != NodeState::Up || is_changed {
            self.cluster.update(index, |node| {
                node.pool.resize(Amount::from(&record.offer));
                node.record = record;
            });
            self.on_reshaped(index);
        }
    }

    fn on_reshaped(&mut self, index: NodeIndex) {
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

    fn note_usage(&mut self, now: Time, index: NodeIndex, running: &[Usage]) {
        for usage in running {
            self.adopt(now, index, usage.attempt, usage.reserved, usage.age);
        }
        let is_stale = |usage: &&Usage| !self.cluster[index].attempts.contains_key(&usage.attempt);
        let stale = running.iter().filter(is_stale).map(|usage| usage.reserved.max(LEARNED_FLOOR)).sum();
        let was_stale = self.cluster[index].stale;
        if stale > was_stale {
            self.changes.woken.insert(self.cluster[index].name().clone());
        } else if stale < was_stale {
            self.cluster.freed.insert(index);
        }
        self.cluster.update(index, |node| {
            node.pool.give_back(&Amount::memory(was_stale));
            node.pool.take(&Amount::memory(stale));
            node.stale = stale;
            for usage in running {
                let Some(placed) = node.attempts.get_mut(&usage.attempt) else { continue };
                placed.used = usage.used;
                if placed.delivery == Delivery::Unconfirmed {
                    placed.delivery = Delivery::Confirmed;
                }
            }
        });
        running.iter().for_each(|usage| self.follow_growth(index, usage));
    }

    /// Claims what a learned attempt has grown into.
    fn follow_growth(&mut self, index: NodeIndex, usage: &Usage) {
        let (node, id) = (&self.cluster[index], usage.attempt);
        let (Some(placed), Some(run)) = (node.attempts.get(&id), self.runs.get_mut(&id.run)) else { return };
        let (claim, grown) = (placed.claim, usage.reserved - node.claims[&placed.claim].amount.memory);
        if grown == Bytes::ZERO || !matches!(placed.record.cap, Cap::Learned { .. }) {
            return;
        }
        // What is not free yet has gone to a start that the agent will decline, and is claimed then. An
        // agent knows nothing of the run's other nodes, so growth alone can take a run past its bound.
        let is_on_its_way =
            |other: &Placed| other.record.id.run == id.run && other.delivery == Delivery::Unconfirmed;
        let in_run =
            if node.attempts.values().any(is_on_its_way) { run.pool.free().memory } else { Bytes::MAX };
        let growth = Amount::memory(grown.min(in_run).min(node.pool.free().memory));
        run.pool.take(&growth);
        self.cluster.update(index, |node| {
            node.pool.take(&growth);
            node.claims.entry(claim).and_modify(|claim| claim.amount.add(&growth));
        });
    }

    /// Takes on an attempt that an earlier coordinator started, but did not get to store.
    fn adopt(&mut self, now: Time, index: NodeIndex, id: AttemptId, reserved: Bytes, age: Duration) {
        let Some(run) = self.runs.get_mut(&id.run).filter(|_| id.epoch < self.config.epoch) else { return };
        let Some(task) = run.tasks.get(id.task.index()) else { return };
        if id.number <= task.record.attempts || matches!(task.phase, Phase::Running | Phase::Ended) {
            return;
        }
        run.see(&self.cluster, self.config.oversubscribe);
        let Some(mut need) = run.work_out_need(id.task, &mut self.predictor) else { return };
        if need.cap != Cap::Fixed {
            (need.reservation, need.amount.memory) = (reserved, reserved.max(LEARNED_FLOOR));
        }
        let record = new_record(id, run, &self.cluster[index], need, now - age);
        self.begin_attempt(index, record, Delivery::Confirmed, Passage::Beside);
    }

    fn start_lease(&mut self, now: Time, index: NodeIndex) {
        let end = now + self.config.lease;
        self.cluster.update(index, |node| node.lease_end = end);
        self.timers.insert((end, Timer::Lease(index)));
    }

    /// Reports only move the lease's end. Its timer catches up here, which saves moving that each time.
    pub(crate) fn check_lease(&mut self, now: Time, index: NodeIndex) {
        match &self.cluster[index] {
            node if node.state == NodeState::Down => {}
            node if node.lease_end > now => _ = self.timers.insert((node.lease_end, Timer::Lease(index))),
            _ => self.take_down(now, index, "its node fell silent"),
        }
    }

    fn take_down(&mut self, now: Time, index: NodeIndex, reason: &str) {
        self.cluster.update(index, |node| (node.state, node.record.up) = (NodeState::Down, false));
        self.on_reshaped(index);
        self.lose_attempts(now, index, &[], reason);
        self.recall_probes(index);
    }

    fn lose_attempts(&mut self, now: Time, index: NodeIndex, survivors: &[AttemptId], reason: &str) {
        let lost: Vec<_> =
            self.cluster[index].attempts.values().map(|placed| (placed.record.id, placed.delivery)).collect();
        for (attempt, delivery) in lost.into_iter().filter(|(attempt, _)| !survivors.contains(attempt)) {
            match delivery {
                Delivery::Withheld => _ = self.on_declined(index, attempt),
                _ => self.on_result(now, index, attempt, AttemptResult::unmeasured(Outcome::Lost, reason)),
            }
        }
    }
}

fn node_record(report: &Report) -> NodeRecord {
    let Report { node, agent, launcher, offer, .. } = report;
    NodeRecord { name: node.clone(), agent: *agent, launcher: *launcher, offer: offer.clone(), up: true }
}
