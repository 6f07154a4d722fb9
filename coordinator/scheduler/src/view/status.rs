//! The state of live runs, nodes and bookings.

use std::cmp::Reverse;
use std::sync::Arc;

use highwater_common::api::{self, Booking, Counts, NodeSpec, NodeState};
use highwater_common::history::Kind;
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::Workflow;

use super::View;
use crate::cluster::Node;
use crate::demand::NodeUse;
use crate::records::Home;
use crate::records::{AttemptRecord, RunRecord};
use crate::run::Hosts;

fn spec_of(node: &Node) -> NodeSpec {
    let offer = &node.record.offer;
    NodeSpec {
        bandwidth_bytes_per_s: node.inflow.bandwidth.overall().map(Bytes::from_f64),
        name: node.name().clone(),
        memory_bytes: offer.whole_memory(),
        cpus: offer.cpus,
        resources: offer.resources.clone(),
        speed: (node.pace != 1.0).then(|| 1.0 / node.pace),
    }
}

impl View<'_> {
    pub fn has_run(&self, id: RunId) -> bool {
        self.runs.get(id).is_some()
    }

    pub fn live_runs(&self) -> usize {
        self.runs.iter().len()
    }

    /// Returns how many tasks of all live runs are waiting, queued and running. The other counts are zero.
    pub fn live_tasks(&self) -> Counts {
        self.runs.totals()
    }

    /// Returns `None` unless the run is live.
    pub fn summary(&self, id: RunId) -> Option<api::Run> {
        let (run, queue) = (self.runs.get(id)?, self.queue.get(id)?);
        let mut summary = run.record().view();
        summary.reserved_bytes = queue.bounds().guaranteed();
        summary.used_bytes = queue.used;
        summary.paused = self.paused_count(id);
        summary.finish_estimate = self.replanner.finish_estimate(self.now, run, queue);
        summary.notices.extend(self.waiting_notices(run));
        Some(summary)
    }

    /// Returns the live runs that were queued first, and how many live runs there are in all.
    pub fn first_live_runs(&self, most: usize) -> (Vec<api::Run>, usize) {
        let mut all: Vec<_> = self.runs.iter().map(|run| (run.record().queued_at, run.id())).collect();
        all.sort_unstable();
        (all.iter().take(most).filter_map(|(_, id)| self.summary(*id)).collect(), all.len())
    }

    pub fn record(&self, id: RunId) -> Option<RunRecord> {
        self.runs.get(id).map(|run| run.record().clone())
    }

    pub fn workflow(&self, id: RunId) -> Option<Arc<Workflow>> {
        self.runs.get(id).map(|run| run.workflow.clone())
    }

    pub fn has_kind(&self, run: RunId, kind: &Kind) -> bool {
        self.runs.get(run).is_some_and(|run| run.has_kind(kind))
    }

    /// Returns those of these jobs that the run has, or `None` unless the run is live.
    pub fn find_jobs(&self, run: RunId, names: &[String]) -> Option<Vec<TaskId>> {
        let run = self.runs.get(run)?;
        Some(names.iter().filter_map(|name| run.find_job(name)).collect())
    }

    /// Returns the record of a task's running attempt, with its memory over time and its pauses so far.
    pub fn running_record(&self, run: RunId, task: TaskId) -> Option<AttemptRecord> {
        Some(self.running_attempt(run, task)?.1.record.clone())
    }

    /// Returns the run's attempts that are paused, and then those that have reserved the most memory.
    pub fn running_attempts(&self, now: Time, id: RunId, most: usize) -> Vec<api::RunningAttempt> {
        let Some(queue) = self.queue.get(id) else { return Vec::new() };
        let mut all = Vec::new();
        for running in queue.running().values() {
            let node = &self.cluster[running.node];
            let attempt = &node.attempts[&running.attempt];
            let reserved = if attempt.record.shares_cap() {
                attempt.record.shown.reserved_bytes
            } else {
                node.claim_of(attempt).guaranteed()
            };
            all.push((reserved, attempt));
        }
        all.sort_by_key(|(reserved, attempt)| Reverse((attempt.record.shown.pause.is_some(), *reserved)));
        (all.into_iter().take(most))
            .map(|(reserved_bytes, attempt)| api::RunningAttempt {
                task: self.runs[id].workflow.task(attempt.record.id.task).name().into(),
                node: attempt.record.shown.node.clone(),
                used_bytes: attempt.used,
                reserved_bytes,
                elapsed_s: (now - attempt.record.shown.started_at).as_secs_f64(),
                pause: attempt.record.shown.pause,
            })
            .collect()
    }

    pub fn is_up(&self, node: &NodeName) -> bool {
        self.cluster.named(node).is_some_and(|node| node.state == NodeState::Up)
    }

    /// Lists the nodes in service that are up, with those among `preferred` first.
    pub fn nodes_to_ask(&self, preferred: &[NodeName]) -> impl Iterator<Item = &NodeName> {
        let named = preferred.iter().filter_map(|name| self.cluster.named(name));
        let all = Vec::from_iter(named).into_iter().chain(self.cluster.usable().map(|(_, node)| node));
        all.filter(|node| node.state == NodeState::Up).map(Node::name)
    }

    pub fn nodes(&self) -> Vec<api::Node> {
        (self.cluster.all())
            .map(|(_, node)| api::Node {
                name: node.name().clone(),
                state: node.state,
                draining: node.record.draining,
                enforcement: node.record.offer.enforcement,
                notice: node.record.offer.notice.clone(),
                health: node.health(self.now),
                memory_bytes: node.record.offer.memory,
                withheld_bytes: node.record.offer.outside.withheld,
                ends_at: node.ends_at,
                reserved_bytes: node.timeline.guaranteed() + node.dataset_memory,
                used_bytes: node.dataset_memory + node.attempts.values().map(|attempt| attempt.used).sum(),
                dataset_bytes: node.dataset_memory,
                datasets_to_move: self.datasets.left_to_move(node, self.cluster) as u64,
                cpus: node.capacity().cpus,
                reserved_cpus: node.timeline.taken().cpus,
                resources: node.capacity().resources.clone(),
                speed: 1.0 / node.pace,
                running: node.attempts.len() as u64,
                paused: node.paused_attempts().count() as u64,
                wanted_bytes: node.wanted_by_paused(),
                fetched_bytes: node.inflow.fetched,
                bandwidth_bytes_per_s: node.inflow.bandwidth.overall().map(Bytes::from_f64),
                heard_at: node.heard_at,
            })
            .collect()
    }

    /// Describes the nodes that are up or awaited, in the form that `plan` takes.
    pub fn node_specs(&self) -> Vec<NodeSpec> {
        self.cluster.present().map(|(_, node)| spec_of(node)).collect()
    }

    /// Like [`Self::node_specs`], but without the nodes that are draining, backed off or quarantined.
    pub fn nodes_in_service(&self) -> Vec<NodeSpec> {
        self.cluster.usable().map(|(_, node)| spec_of(node)).collect()
    }

    pub fn node_use(&self, name: &NodeName) -> Option<NodeUse> {
        Some(NodeUse::of(self.cluster.named(name)?, self.runs, self.queue))
    }

    pub fn hosts(&self) -> Hosts {
        let in_service = self.cluster.usable().map(|(_, node)| (node.name().clone(), node.record.clone()));
        let present = self
            .cluster
            .present()
            .map(|(_, node)| Home { node: node.name().clone(), agent: node.record.agent });
        Hosts { in_service: in_service.collect(), present: present.collect() }
    }

    /// Lists the bookings by their starts.
    pub fn bookings(&self) -> Vec<Booking> {
        self.cluster.bookings()
    }

    pub fn booking(&self, id: &str) -> Option<Booking> {
        self.cluster.booking(id).cloned()
    }
}
