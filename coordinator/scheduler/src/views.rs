//! What the scheduler shows of live runs and of nodes.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_common::api::{self, NodeSpec, NodeState};
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::link::Cap;
use highwater_common::units::Time;
use highwater_common::workflow::Workflow;

use crate::Scheduler;
use crate::cluster::Cluster;
use crate::node::Claim;
use crate::run::Run;

impl Run {
    pub(crate) fn claims<'a>(&self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Claim> + use<'a> {
        let claims =
            self.running.values().map(|(node, attempt)| (*node, cluster[*node].attempts[attempt].claim));
        claims.collect::<BTreeSet<_>>().into_iter().map(|(node, claim)| &cluster[node].claims[&claim])
    }

    pub(crate) fn change(&self, task: TaskId, attempt: Option<api::Attempt>) -> api::Change {
        let record = &self.task(task).record;
        api::Change {
            task: self.workflow.task(task).name().into(),
            state: record.state,
            reason: record.reason.clone(),
            runs_because: record
                .runs_because
                .as_deref()
                .filter(|_| record.attempts == 1 && record.state == api::TaskState::Running)
                .map(String::from),
            attempt,
        }
    }
}

impl Scheduler {
    /// `None` unless the run is live.
    pub fn summary(&self, id: RunId) -> Option<api::Run> {
        let run = self.runs.get(&id)?;
        let mut summary = run.record.view();
        summary.reserved_bytes = run.pool.taken().memory;
        summary.used_bytes = run.used;
        summary.finish_estimate = self.finish_estimate(run);
        summary.notices.extend(self.waiting_notices(run));
        Some(summary)
    }

    pub fn workflow(&self, id: RunId) -> Option<Arc<Workflow>> {
        self.runs.get(&id).map(|run| run.workflow.clone())
    }

    pub fn is_up(&self, node: &NodeName) -> bool {
        self.cluster.find(node).is_some_and(|index| self.cluster[index].state == NodeState::Up)
    }

    /// The run's attempts that have reserved most.
    pub fn running_attempts(&self, now: Time, id: RunId, most: usize) -> Vec<api::RunningAttempt> {
        let Some(run) = self.runs.get(&id) else { return Vec::new() };
        let mut all: Vec<_> = (run.running.iter())
            .map(|(task, (node, attempt))| {
                let (node, placed) = (&self.cluster[*node], &self.cluster[*node].attempts[attempt]);
                let reserved = match placed.record.cap {
                    Cap::Shared { .. } => placed.record.shown.reserved_bytes,
                    _ => node.claims[&placed.claim].amount.memory,
                };
                (reserved, *task, placed)
            })
            .collect();
        all.sort_by_key(|(reserved, task, _)| (Reverse(*reserved), *task));
        (all.into_iter().take(most))
            .map(|(reserved_bytes, task, placed)| api::RunningAttempt {
                task: run.workflow.task(task).name().into(),
                node: placed.record.shown.node.clone(),
                used_bytes: placed.used,
                reserved_bytes,
                elapsed_s: (now - placed.record.shown.started_at).as_secs_f64(),
            })
            .collect()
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
                memory_bytes: node.pool.capacity().memory,
                withheld_bytes: node.record.offer.outside.withheld,
                ends_at: node.ends_at,
                reserved_bytes: node.pool.taken().memory,
                used_bytes: node.attempts.values().map(|placed| placed.used).sum(),
                cpus: node.pool.capacity().cpus,
                reserved_cpus: node.pool.taken().cpus,
                resources: node.pool.capacity().resources.clone(),
                speed: 1.0 / node.pace,
                running: node.attempts.len() as u64,
                heard_at: node.heard_at,
            })
            .collect()
    }

    /// Without those that are draining, backed off or quarantined.
    pub fn nodes_in_service(&self) -> Vec<NodeSpec> {
        let is_withdrawn = |spec: &NodeSpec| {
            self.cluster.find(&spec.name).is_some_and(|node| self.cluster[node].is_withdrawn())
        };
        self.node_specs().into_iter().filter(|spec| !is_withdrawn(spec)).collect()
    }

    /// The nodes that are up, or may be, as `plan` takes them.
    pub fn node_specs(&self) -> Vec<NodeSpec> {
        (self.cluster.present())
            .map(|(_, node)| {
                let offer = &node.record.offer;
                NodeSpec {
                    name: node.name().clone(),
                    memory_bytes: offer.whole_memory(),
                    cpus: offer.cpus,
                    resources: offer.resources.clone(),
                    speed: (node.pace != 1.0).then(|| 1.0 / node.pace),
                }
            })
            .collect()
    }
}
