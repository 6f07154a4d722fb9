//! Chooses the node for a task whose inputs are not on every node: the one where it should end soonest, with the wait
//! for room and the time to move its inputs both counted.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::units::{Bytes, Time, duration};

use super::lineup::Lineup;
use super::{Candidate, Prospect, Situation, WaitReason};
use crate::cluster::NodeIndex;
use crate::queue::{Inputs, QueueStatus};

/// In a larger cluster, only this many nodes of each sort are compared: with inputs, with room, and any.
const NODE_CHOICES: usize = 12;
/// What a fetch takes even if it has no bytes to move.
const FETCH_OVERHEAD: Duration = Duration::from_millis(10);
/// A task stays with the node that holds room for it, or fetches for it, unless another saves more than this share.
const LOYALTY: f64 = 0.1;
/// A node starts no further transfer while it has two fetches and this much to do. More would only share its link, and
/// delay the first task.
const LONGEST_BACKLOG: Duration = Duration::from_secs(1);

/// The lines of tasks at the nodes, as far as one scan has formed them.
#[derive(Default)]
pub struct Lineups(BTreeMap<NodeIndex, Lineup>);

/// What using one node would mean for a task.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub node: NodeIndex,
    /// The bytes that the node lacks.
    pub missing: Bytes,
    /// How long its inputs would take to get there.
    pub transfer: Duration,
    pub start: Time,
    /// Whether the node could start the task now, if it had the inputs.
    pub has_room: bool,
    /// The time until the task's end, plus the time for which it would keep the network from others.
    cost: Duration,
}

pub struct Routes {
    pub best: Route,
    /// The best of the nodes with room, if `best` is not one of those.
    pub passed_over: Option<Route>,
}

impl Situation<'_> {
    /// Returns `None` if no node could take the task, or none could get its inputs.
    pub fn routes(&self, candidate: &Candidate, inputs: &Inputs, lineups: &mut Lineups) -> Option<Routes> {
        let mut nodes = self.nodes_to_compare(candidate, inputs);
        nodes.retain(|node| inputs.unreachable.is_none() && self.is_worth_waiting_for(candidate, *node));
        if let Some(failures) = self.queue.fetching.failures(candidate.task()) {
            let faults =
                |node: &NodeIndex| failures.faulty_nodes.iter().filter(|other| *other == node).count();
            let fewest = nodes.iter().map(faults).min();
            nodes.retain(|node| Some(faults(node)) == fewest);
        }
        let routes: Vec<Route> =
            nodes.into_iter().map(|node| self.route(candidate, inputs, node, lineups)).collect();
        let order = |route: &&Route| (route.cost, self.preference(candidate, route.node));
        let best = *routes.iter().min_by_key(order)?;
        let with_room = routes.iter().filter(|route| route.has_room && !best.has_room);
        Some(Routes { best, passed_over: with_room.min_by_key(order).copied() })
    }

    /// Whether the node should begin to fetch for the task now. It fetches ahead for about as many tasks as it has cpus.
    pub(super) fn may_fetch(&self, inputs: &Inputs, route: &Route, lineups: &mut Lineups) -> bool {
        let node = &self.cluster[route.node];
        let is_near_front = route.start <= self.now + route.transfer
            || (self.lineup(route.node, lineups).waiting as f64) < node.capacity().cpus.as_f64();
        let has_backlog =
            node.fetches().len() >= 2 && node.link_free_at(self.now) > self.now + LONGEST_BACKLOG;
        let adds_much =
            self.cluster.time_to_fetch(inputs.new_on(route.node), &inputs.main_source, route.node)
                > FETCH_OVERHEAD;
        is_near_front && !(has_backlog && adds_much)
    }

    /// Puts a task in line at a node. It stands for `weight` tasks, since a scan sees only the front of a long queue.
    pub(super) fn line_up(&self, candidate: &Candidate, node: NodeIndex, weight: f64, lineups: &mut Lineups) {
        let lineup = self.lineup(node, lineups);
        let length = lineup.length(&self.cluster[node], candidate.need.duration);
        lineup.add(self.now, &candidate.need.amount, duration::from_seconds(length.as_secs_f64() * weight));
    }

    fn lineup<'a>(&self, node: NodeIndex, lineups: &'a mut Lineups) -> &'a mut Lineup {
        // A task that could start elsewhere stays in its ready queue while it fetches, so the scan comes to it.
        let is_in_scan = |run, task| run == self.run.id() && self.queue.status(task) == QueueStatus::Ready;
        lineups.0.entry(node).or_insert_with(|| Lineup::of(self.now, &self.cluster[node], is_in_scan))
    }

    fn nodes_to_compare(&self, candidate: &Candidate, inputs: &Inputs) -> Vec<NodeIndex> {
        let (task, queue) = (candidate.task(), self.queue.queue_of(candidate.task()));
        let eligible = &queue.eligible.nodes;
        if let Some(pinned) = candidate.pinned {
            return vec![pinned];
        }
        if eligible.len() <= 3 * NODE_CHOICES {
            return eligible.clone();
        }
        let mut nodes: Vec<NodeIndex> = inputs.shares.keys().copied().collect();
        // Among nodes that have the same inputs, those with the most room come first.
        nodes.sort_by_key(|node| (inputs.new_on(*node), Reverse(self.cluster[*node].timeline.free().cpus)));
        nodes.truncate(NODE_CHOICES);
        let is_unspoken_for = |node: &NodeIndex| self.cluster[*node].fetches().is_empty();
        nodes.extend(
            self.cluster
                .with_free(&candidate.need.amount)
                .flatten()
                .filter(is_unspoken_for)
                .take(NODE_CHOICES),
        );
        if queue.names_nodes() || queue.constraint.uses_scratch {
            nodes.retain(|node| eligible.contains(node));
        }
        // Different tasks compare different nodes of a large cluster.
        let (before, after) = eligible.split_at(task.index().wrapping_mul(NODE_CHOICES) % eligible.len());
        nodes.extend(after.iter().chain(before).take(NODE_CHOICES));
        nodes.extend(self.present_choices(candidate).filter(|node| eligible.contains(node)));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    fn present_choices(&self, candidate: &Candidate) -> impl Iterator<Item = NodeIndex> + use<> {
        let held = self.cluster.node_held_for(self.run.id(), candidate.task());
        held.into_iter().chain(self.queue.fetching.node_of(candidate.task()))
    }

    fn is_worth_waiting_for(&self, candidate: &Candidate, node: NodeIndex) -> bool {
        let reason = Prospect::once_there_is_room(self.now, candidate, &self.cluster[node]).wait_reason();
        matches!(reason, None | Some(WaitReason::HeldFor(..))) || self.has_room_on(candidate, node)
    }

    fn has_room_on(&self, candidate: &Candidate, node: NodeIndex) -> bool {
        Prospect::now(self.now, candidate, &self.cluster[node]).wait_reason().is_none()
    }

    fn route(
        &self,
        candidate: &Candidate,
        inputs: &Inputs,
        index: NodeIndex,
        lineups: &mut Lineups,
    ) -> Route {
        let (now, node, task) = (self.now, &self.cluster[index], candidate.task());
        let is_fetching = self.queue.fetching.node_of(task) == Some(index);
        let new = if is_fetching { Bytes::ZERO } else { inputs.new_on(index) };
        let own = self.cluster.time_to_fetch(new, &inputs.main_source, index);
        let backlog = node.link_free_at(now) - now;
        let transfer = if inputs.are_on(index) {
            Duration::ZERO
        } else if is_fetching || inputs.share_on(index).coming > Bytes::ZERO {
            backlog + own + FETCH_OVERHEAD
        } else {
            // A small transfer does not wait for large ones, but shares the link with them.
            let others = u32::try_from(node.fetches().len()).unwrap_or(u32::MAX);
            backlog.min(own.saturating_mul(others)) + own + FETCH_OVERHEAD
        };
        let has_room = self.has_room_on(candidate, index);
        let mut opening = self.lineup(index, lineups).opening_for(&candidate.need.amount);
        // The cost must not depend on who holds room, or two runs could take holds from each other for ever.
        if inputs.are_on(index)
            && let Some(since) = self.queue.fetching.choosy_since(task)
        {
            // Estimates can be wrong, so a wait is expected to last as long again as it has lasted.
            opening = opening.max(now + (now - since));
        }
        let start = opening.max(now + transfer);
        let cost = (start - now).saturating_add(own).as_secs_f64();
        let is_present_choice = self.present_choices(candidate).any(|chosen| chosen == index);
        let cost = if is_present_choice { cost * (1.0 - LOYALTY) } else { cost };
        let cost = duration::from_seconds(cost)
            .saturating_add(node.paced(candidate.need.duration.unwrap_or_default()));
        Route { node: index, missing: inputs.missing_on(index), transfer, start, has_room, cost }
    }
}
