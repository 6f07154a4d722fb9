//! The part of a scan that finds a node for a task with inputs to fetch, and orders the fetch.

use std::time::Duration;

use highwater_common::units::Time;

use super::locality::{Lineups, Routes};
use super::{Candidate, Situation};
use crate::cluster::{Cluster, NewFetch, NodeIndex};
use crate::queue::{Inputs, RunQueue, live_holders};
use crate::run::Run;

/// A task that waits for a node with its inputs thinks again no sooner than this.
const SHORTEST_PATIENCE: Duration = Duration::from_millis(100);
/// This many nodes that have a task's inputs and room are compared.
const NODE_CHOICES: usize = 64;

/// What a task with inputs to fetch does next.
pub(super) enum NextStep {
    /// It starts on this node, which has its inputs, or waits for room there.
    UseNode(NodeIndex),
    StartFetch(NodeIndex),
    /// A node is fetching for it already, or will later.
    AwaitFetch,
    /// No node can take it as things are.
    Wait,
}

pub(super) struct Decision {
    pub step: NextStep,
    /// Set if a node has room for the task and is not used. It says how soon the choice could come out differently.
    pub patience: Option<Duration>,
}

impl Situation<'_> {
    /// `weight` is how many tasks of a long queue this one stands for.
    pub(super) fn decide_on_inputs(
        &self,
        candidate: &Candidate,
        inputs: &Inputs,
        weight: f64,
        lineups: &mut Lineups,
    ) -> Decision {
        if let Some(node) = self.node_with_inputs_and_room(candidate, inputs) {
            return Decision { step: NextStep::UseNode(node), patience: None };
        }
        let Some(Routes { best, passed_over }) = self.routes(candidate, inputs, lineups) else {
            return Decision { step: NextStep::Wait, patience: None };
        };
        let step = if inputs.are_on(best.node) {
            NextStep::UseNode(best.node)
        } else if self.queue.fetching.node_of(candidate.task()).is_none()
            && self.may_fetch(inputs, &best, lineups)
        {
            NextStep::StartFetch(best.node)
        } else {
            NextStep::AwaitFetch
        };
        self.line_up(candidate, best.node, weight, lineups);
        Decision { step, patience: passed_over.map(|route| route.transfer.max(SHORTEST_PATIENCE)) }
    }

    fn node_with_inputs_and_room(&self, candidate: &Candidate, inputs: &Inputs) -> Option<NodeIndex> {
        let queue = self.queue.queue_of(candidate.task());
        let is_restricted = queue.names_nodes() || queue.constraint.uses_scratch;
        let accepts = |node: &NodeIndex| {
            candidate.pinned.is_none_or(|pinned| pinned == *node)
                && self.can_start_on(candidate, *node)
                && (!is_restricted || queue.eligible.nodes.contains(node))
        };
        let held = self.cluster.node_held_for(self.run.id(), candidate.task()).filter(accepts);
        let others = inputs.shares.keys().copied().filter(accepts).take(NODE_CHOICES);
        held.or_else(|| others.min_by_key(|node| self.preference(candidate, *node)))
    }
}

/// Has a node fetch what it lacks of a task's inputs.
pub(super) fn order_fetch(
    now: Time,
    (candidate, inputs): (&Candidate, &Inputs),
    node: NodeIndex,
    (run, queue): (&Run, &mut RunQueue),
    cluster: &mut Cluster,
) {
    let task = candidate.task();
    let whole = run.needed_files(task).into_iter().filter(|needed| needed.parts.is_empty());
    let lacking = whole.filter(|needed| live_holders(needed.file, cluster).all(|holder| holder != node));
    let files: Vec<_> = lacking.map(|needed| needed.file.placed.clone()).collect();
    let digests = files.iter().map(|placed| placed.content.digest).collect();
    let fetch = NewFetch {
        run: run.id(),
        task,
        files,
        bytes: inputs.new_on(node),
        source: inputs.main_source.clone(),
        amount: candidate.need.amount.clone(),
        duration: candidate.need.duration,
    };
    let serial = cluster.add_fetch(now, node, fetch);
    queue.fetching.on_ordered(task, node, serial, digests);
}
