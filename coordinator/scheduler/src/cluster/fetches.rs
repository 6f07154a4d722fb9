//! The fetches that each node is told to carry out, and what they show of its bandwidth.
//!
//! A fetch brings one task's inputs to a node. It claims nothing, and is not stored: after a restart it is ordered again,
//! and the node then fetches only what it still lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use highwater_common::content::Placed;
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::link::{DataReport, Transfer};
use highwater_common::units::{Bytes, Time};

use super::bandwidth::{ASSUMED_BANDWIDTH, LEAST_MEASURED, time_to_move};
use super::node::{FetchSerial, NodeFetch};
use super::{Cluster, Node, NodeIndex};
use crate::amount::Amount;
use crate::outbox::Outbox;

/// What placement knows of a fetch when it orders it.
pub struct NewFetch {
    pub run: RunId,
    pub task: TaskId,
    pub files: Vec<Placed>,
    /// What the node lacks and is not fetching already.
    pub bytes: Bytes,
    pub source: Option<NodeName>,
    /// The room that the task will want on the node, and for how long.
    pub amount: Amount,
    pub duration: Option<Duration>,
}

impl Node {
    /// Returns when the fetches that are under way should be done. One that is overdue by some time is expected to last
    /// that much longer still.
    pub fn link_free_at(&self, now: Time) -> Time {
        let ends = self.inflow.fetches.values().map(|fetch| fetch.due.max(now + (now - fetch.due)));
        ends.max().unwrap_or(now)
    }

    pub fn fetches(&self) -> &BTreeMap<FetchSerial, NodeFetch> {
        &self.inflow.fetches
    }
}

impl Cluster {
    /// Returns the measured bandwidth to a node, or else that of the whole cluster, in bytes a second.
    pub fn measured_bandwidth(&self, source: &Option<NodeName>, to: NodeIndex) -> Option<f64> {
        self[to].inflow.bandwidth.from(source).or(self.transfers.rate.bytes_per_second())
    }

    pub fn time_to_fetch(&self, bytes: Bytes, source: &Option<NodeName>, to: NodeIndex) -> Duration {
        time_to_move(bytes, self.measured_bandwidth(source, to).unwrap_or(ASSUMED_BANDWIDTH))
    }

    /// Returns how long these bytes take between two nodes that are not known yet.
    pub fn usual_time_to_fetch(&self, bytes: Bytes) -> Duration {
        time_to_move(bytes, self.transfers.rate.bytes_per_second().unwrap_or(ASSUMED_BANDWIDTH))
    }

    /// Gives a node of a dry run the bandwidth that it is to be planned with.
    pub fn set_bandwidth(&mut self, index: NodeIndex, bytes_per_second: Bytes) {
        let second = Duration::from_secs(1);
        self.update(index, |node| node.inflow.bandwidth.add(&None, bytes_per_second, second));
        self.transfers.rate.add(bytes_per_second, second);
    }

    pub fn add_fetch(&mut self, now: Time, index: NodeIndex, new: NewFetch) -> FetchSerial {
        let NewFetch { run, task, files, bytes, source, amount, duration } = new;
        let due = self[index].link_free_at(now) + self.time_to_fetch(bytes, &source, index);
        let fetch = NodeFetch {
            run,
            task,
            files,
            bytes,
            source,
            amount,
            duration,
            since: now,
            due,
            is_confirmed: false,
        };
        self.transfers.last_serial += 1;
        let serial = self.transfers.last_serial;
        self.update(index, |node| node.inflow.fetches.insert(serial, fetch));
        self.transfers.nodes_to_wake.insert(index);
        serial
    }

    /// Has a node stop a fetch that its task no longer needs.
    pub fn cancel_fetch(&mut self, now: Time, index: NodeIndex, serial: FetchSerial) {
        let Some(fetch) = self.take_fetch(index, serial) else { return };
        // A fetch that is overdue has shown that the bandwidth is less than was thought, and at most this.
        if fetch.due < now && fetch.bytes >= LEAST_MEASURED {
            self.measure(index, &fetch.source, fetch.bytes, now - fetch.since);
        }
    }

    /// Takes in the end of a fetch. Returns `None` if the fetch was cancelled, or its end is known already.
    pub fn end_fetch(
        &mut self,
        now: Time,
        index: NodeIndex,
        serial: FetchSerial,
        transfers: &[Transfer],
    ) -> Option<NodeFetch> {
        let fetch = self.take_fetch(index, serial)?;
        let bytes = transfers.iter().map(|transfer| transfer.bytes).sum();
        self.update(index, |node| node.inflow.fetched += bytes);
        if bytes < LEAST_MEASURED {
            return Some(fetch);
        }
        // Transfers that overlap share the node's link, so each stretch of time counts for only one fetch.
        let longest = transfers.iter().map(|transfer| transfer.time).max().unwrap_or_default();
        let time = longest.min(now - self[index].inflow.measured_until);
        self.update(index, |node| node.inflow.measured_until = now);
        for transfer in transfers.iter().filter(|transfer| transfer.bytes > Bytes::ZERO) {
            let share = transfer.bytes.as_f64() / bytes.as_f64();
            self.measure(index, &transfer.from, transfer.bytes, time.mul_f64(share));
        }
        Some(fetch)
    }

    /// Takes in how a node is reached, and which fetches it has under way.
    pub fn note_data_report(&mut self, index: NodeIndex, report: &DataReport) {
        if self[index].inflow.fetches.is_empty() && self[index].offer_to_peers == report.offer {
            return;
        }
        let under_way: BTreeSet<FetchSerial> = report.fetching.iter().map(|id| id.serial).collect();
        let has_forgotten = self.update(index, |node| {
            node.offer_to_peers.clone_from(&report.offer);
            let mut has_forgotten = false;
            for (serial, fetch) in &mut node.inflow.fetches {
                has_forgotten |= fetch.is_confirmed && !under_way.contains(serial);
                fetch.is_confirmed = under_way.contains(serial);
            }
            has_forgotten
        });
        if has_forgotten {
            self.transfers.nodes_to_wake.insert(index);
        }
    }

    /// Takes all fetches away from a node that has gone down.
    pub fn take_all_fetches(&mut self, index: NodeIndex) -> Vec<NodeFetch> {
        self.update(index, |node| std::mem::take(&mut node.inflow.fetches)).into_values().collect()
    }

    /// Has orders sent to the nodes whose fetches have changed.
    pub fn wake_fetching_nodes(&mut self, outbox: &mut Outbox) {
        for index in std::mem::take(&mut self.transfers.nodes_to_wake) {
            outbox.wake(self[index].name());
        }
    }

    fn take_fetch(&mut self, index: NodeIndex, serial: FetchSerial) -> Option<NodeFetch> {
        let fetch = self.update(index, |node| node.inflow.fetches.remove(&serial))?;
        self.transfers.nodes_to_wake.insert(index);
        // Other tasks may be waiting for their turn to fetch there.
        self.note_freed(index);
        Some(fetch)
    }

    fn measure(&mut self, index: NodeIndex, source: &Option<NodeName>, bytes: Bytes, time: Duration) {
        self.update(index, |node| node.inflow.bandwidth.add(source, bytes, time));
        self.transfers.rate.add(bytes, time);
    }
}
