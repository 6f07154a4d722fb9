//! Holds: room that is kept for a task as it comes free, so that smaller tasks cannot starve it.

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;

use crate::Scheduler;
use crate::bookings::Admission;
use crate::candidate::Candidate;
use crate::cluster::NodeIndex;
use crate::node::{Hold, Node};

const MOST_HOLDS_PER_RUN: usize = 8;
/// How many nodes are compared for a hold.
const HOLD_CHOICES: usize = 32;

impl Scheduler {
    /// Holds the node where the task should fit soonest, unless its run holds enough for tasks before it.
    pub(crate) fn hold_room(&mut self, now: Time, candidate: &Candidate) {
        let task = candidate.priority.task;
        let Some(run) = self.runs.get_mut(&candidate.run) else { return };
        run.tasks[task.index()].waits_since.get_or_insert(candidate.standing.since);
        let run = &*run;
        // Room that a booking or the end of an allocation would keep it from is no use to it, and others may as well have it until then.
        let is_in_time = |node: &Node| {
            let start = || node.forecast(now, &candidate.need.amount).start;
            let is_unbooked = node.bookings.is_empty()
                || !matches!(candidate.admission(now, start(), node), Admission::InTheWayOf(_));
            is_unbooked && candidate.objection(node.ends_at.map_or(now, |_| start()), node).is_none()
        };
        let may_use = |index: &NodeIndex| {
            let node = &self.cluster[*index];
            node.is_in_service()
                && candidate.need.amount.fits_in(&run.most_of(*index, &self.cluster))
                && node.hold.as_ref().is_none_or(|hold| candidate.outranks(hold))
                && candidate.can_have_scratch(node)
                && is_in_time(node)
        };
        let kept = run.holds.get(&task).copied().filter(may_use);
        if kept
            .and_then(|node| self.cluster[node].hold.as_ref())
            .is_some_and(|hold| hold.amount == candidate.need.amount)
        {
            return;
        }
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
        let displaced = self.cluster[node].hold.as_ref().map(|hold| (hold.run, hold.priority.task));
        let displaced = displaced.into_iter().chain(
            ousted
                .filter(|_| displaced.is_none_or(|it| it.0 != candidate.run))
                .map(|last| (candidate.run, last.task)),
        );
        displaced
            .filter(|other| *other != (candidate.run, task))
            .for_each(|(run, task)| self.drop_hold(run, task));
        let hold = Hold {
            run: candidate.run,
            priority: candidate.priority,
            standing: candidate.standing.clone(),
            amount: candidate.need.amount.clone(),
        };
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
    pub(crate) fn start_held_task(&mut self, now: Time, node: NodeIndex) {
        let Some((id, task)) = self.cluster[node].hold.as_ref().map(|hold| (hold.run, hold.priority.task))
        else {
            return;
        };
        if self.follows_plan(id) && !self.runs[&id].running.is_empty() {
            return;
        }
        let Some(candidate) = self.candidate(id, task) else { return };
        if !candidate.need.amount.without_resources().fits_in(self.runs[&id].pool.free()) {
            self.drop_hold(id, task);
        } else if let Some(passage) = candidate.passage(now, &self.cluster[node]) {
            self.start(now, node, candidate, passage);
            self.end_turn(id);
        }
    }
}
