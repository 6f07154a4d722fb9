//! Placement: which ready task starts where.
//!
//! Runs take turns, a start each. Within a run, tasks go by upward rank. A task that does not fit has room
//! held for it on the node where it should fit soonest, and others start there only if they do not delay it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Bound;

use highwater_common::api::NodeState;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow::Policy;

use crate::Scheduler;
use crate::cluster::{Cluster, NodeIndex};
use crate::forecast::{Forecast, Passage};
use crate::lane::Priority;
use crate::node::{Hold, Node};
use crate::run::{Phase, Run};
use crate::sizing::Need;

/// How far down each lane backfill looks, so that the work per event does not grow with the queue.
const LOOKAHEAD: usize = 128;
const MOST_HOLDS_PER_RUN: usize = 8;
/// How many nodes are compared for a hold.
const HOLD_CHOICES: usize = 32;

/// A ready task, as placement sees it.
pub struct Candidate {
    pub run: RunId,
    pub priority: Priority,
    pub need: Need,
    /// The node that its stage has a place for it on.
    pinned: Option<NodeIndex>,
    /// Its need is that of its whole stage on that node, under `full-parallel`.
    pub brings_stage: bool,
}

impl Candidate {
    /// Whether a hold is this task's own, or that of one which it goes before.
    fn outranks(&self, hold: &Hold) -> bool {
        hold.run == self.run && self.priority <= hold.priority
    }

    fn passage(&self, now: Time, node: &Node) -> Option<Passage> {
        match &node.hold {
            _ if !node.takes_work() || !self.need.amount.fits_in(node.pool.free()) => None,
            Some(hold) if !self.outranks(hold) => {
                node.forecast(now, &hold.amount).passage(now, &self.need.amount, self.need.duration)
            }
            _ => Some(Passage::Beside),
        }
    }
}

impl Scheduler {
    /// Starts what can start, after any number of events.
    pub fn dispatch(&mut self, now: Time) {
        let touched: Vec<RunId> = self.touched.iter().copied().collect();
        touched.iter().for_each(|run| self.settle(*run));
        // After a restart, a task that looks ready may be running on a node that has not been heard yet.
        if !self.cluster.awaits_nodes() && (!touched.is_empty() || !self.cluster.freed.is_empty()) {
            self.take_turns(now);
            for node in std::mem::take(&mut self.cluster.freed) {
                self.start_held_task(now, node);
            }
        }
        for run in std::mem::take(&mut self.touched) {
            self.publish(now, run);
        }
    }

    fn take_turns(&mut self, now: Time) {
        let mut blocked = Vec::new();
        while !self.cluster.is_full()
            && let Some((turn, id)) = self.turns.pop_first()
        {
            let started = self.start_one(now, id);
            let turn = if started { self.next_number() } else { turn };
            let Some(run) = self.runs.get_mut(&id) else { continue };
            run.turn = run.has_ready_tasks().then_some(turn);
            match run.turn {
                Some(turn) if started => _ = self.turns.insert((turn, id)),
                Some(turn) => blocked.push((turn, id)),
                None => {}
            }
        }
        self.turns.extend(blocked);
    }

    /// Starts the run's first task that can go, and holds room for those before it.
    fn start_one(&mut self, now: Time, id: RunId) -> bool {
        let lanes = self.runs[&id].lanes.iter().enumerate().filter(|(_, lane)| !lane.reach.nodes.is_empty());
        let mut heads: BinaryHeap<_> =
            lanes.filter_map(|(index, lane)| Some(Reverse((*lane.ready.first()?, index, 1)))).collect();
        // The run's own bounds are held for its first task that they block, as a node's room is.
        let mut bound_hold: Option<Forecast> = None;
        while let Some(Reverse((priority, lane, depth))) = heads.pop() {
            let next =
                self.runs[&id].lanes[lane].ready.range((Bound::Excluded(priority), Bound::Unbounded)).next();
            heads.extend(next.filter(|_| depth < LOOKAHEAD).map(|next| Reverse((*next, lane, depth + 1))));
            let Some(candidate) = self.candidate(id, priority.task) else { continue };
            let (run, amount) = (&self.runs[&id], candidate.need.amount.without_resources());
            if !amount.fits_in(run.pool.free()) {
                if run.pool.free().cpus.millis() == 0 {
                    return false;
                }
                bound_hold.get_or_insert_with(|| {
                    Forecast::new(now, &amount, run.pool.free(), run.claims(&self.cluster))
                });
                self.drop_hold(id, priority.task);
            } else if bound_hold
                .as_ref()
                .is_none_or(|hold| hold.passage(now, &amount, candidate.need.duration).is_some())
            {
                if let Some((node, passage)) = find_room(now, &self.cluster, run, &candidate) {
                    self.start(now, node, candidate, passage);
                    return true;
                }
                self.hold_room(now, &candidate);
            }
        }
        false
    }

    /// `None` for a task that no node can hold any more, which is set aside.
    fn candidate(&mut self, id: RunId, task: TaskId) -> Option<Candidate> {
        let run = self.runs.get_mut(&id)?;
        let Some(mut need) = run.need(task, &mut self.predictor) else {
            run.set_phase(task, Phase::TooLarge);
            self.drop_hold(id, task);
            return None;
        };
        let stages = run.stages.as_ref();
        let planned = stages.and_then(|stages| stages.planned_node(task)).filter(|node| {
            let node = &self.cluster[*node];
            node.state == NodeState::Up && run.lane(task).constraint.allows(node.name(), node.pool.capacity())
        });
        let shared = planned.filter(|_| run.record.policy == Policy::FullParallel);
        let stage_load = shared.and_then(|node| Some((node, stages?.current()?.load.get(&node)?)));
        if let Some((node, load)) = stage_load {
            need.amount = load.clone();
            need.amount.clamp_to(self.cluster[node].pool.capacity());
        }
        let pinned = planned.filter(|node| need.amount.fits_in(self.cluster[*node].pool.capacity()));
        Some(Candidate {
            run: id,
            priority: run.task(task).priority,
            need,
            pinned,
            brings_stage: stage_load.is_some(),
        })
    }

    fn hold_room(&mut self, now: Time, candidate: &Candidate) {
        let (run, task) = (&self.runs[&candidate.run], candidate.priority.task);
        let may_use = |node: &NodeIndex| {
            let node = &self.cluster[*node];
            node.state == NodeState::Up
                && candidate.need.amount.fits_in(node.pool.capacity())
                && node.hold.as_ref().is_none_or(|hold| candidate.outranks(hold))
        };
        let kept = run.holds.get(&task).copied().filter(may_use);
        let last_holder = run.holds.keys().map(|holder| run.task(*holder).priority).max();
        let ousted = last_holder.filter(|_| kept.is_none() && run.holds.len() >= MOST_HOLDS_PER_RUN);
        if ousted.is_some_and(|last| last < candidate.priority) {
            return;
        }
        let chosen = kept.or_else(|| {
            let nodes =
                candidate.pinned.as_ref().map_or(&run.lane(task).reach.nodes[..], std::slice::from_ref);
            // Different tasks compare different nodes of a large cluster.
            let (before, after) = nodes.split_at(task.index() % nodes.len().max(1));
            let choices = after.iter().chain(before).copied().filter(may_use).take(HOLD_CHOICES);
            choices
                .min_by_key(|node| (self.cluster[*node].forecast(now, &candidate.need.amount).start, *node))
        });
        if kept.is_none() {
            self.drop_hold(candidate.run, task);
        }
        let Some(node) = chosen else { return };
        let displaced = self.cluster[node].hold.as_ref().map(|hold| hold.priority).or(ousted);
        if let Some(other) = displaced.filter(|other| other.task != task) {
            self.drop_hold(candidate.run, other.task);
        }
        let hold =
            Hold { run: candidate.run, priority: candidate.priority, amount: candidate.need.amount.clone() };
        self.cluster.update(node, |node| node.hold = Some(hold));
        self.runs.get_mut(&candidate.run).map(|run| run.holds.insert(task, node));
    }

    pub(crate) fn drop_hold(&mut self, id: RunId, task: TaskId) {
        if let Some(node) = self.runs.get_mut(&id).and_then(|run| run.holds.remove(&task)) {
            self.cluster.update(node, |node| {
                node.hold = None;
                node.claims.values_mut().for_each(|claim| claim.went_ahead = false);
            });
            self.cluster.freed.insert(node);
        }
    }

    /// Starts the task that a node holds room for, if the turns did not get as far as it.
    fn start_held_task(&mut self, now: Time, node: NodeIndex) {
        let Some((id, task)) = self.cluster[node].hold.as_ref().map(|hold| (hold.run, hold.priority.task))
        else {
            return;
        };
        let Some(candidate) = self.candidate(id, task) else { return };
        if !candidate.need.amount.without_resources().fits_in(self.runs[&id].pool.free()) {
            self.drop_hold(id, task);
        } else if let Some(passage) = candidate.passage(now, &self.cluster[node]) {
            self.start(now, node, candidate, passage);
        }
    }
}

fn find_room(now: Time, cluster: &Cluster, run: &Run, candidate: &Candidate) -> Option<(NodeIndex, Passage)> {
    let fits = |node: NodeIndex| Some((node, candidate.passage(now, &cluster[node])?));
    let lane = run.lane(candidate.priority.task);
    if let Some(node) = candidate.pinned {
        fits(node)
    } else if let Some(held) = run.holds.get(&candidate.priority.task).copied().and_then(fits) {
        Some(held)
    } else if lane.constraint.nodes.is_empty() {
        cluster.with_free(candidate.need.amount.memory).find_map(fits)
    } else {
        let named = lane.reach.nodes.iter().copied().filter_map(fits);
        named.min_by_key(|(node, _)| Reverse(cluster[*node].pool.free().memory))
    }
}
