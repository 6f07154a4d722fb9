//! `explain`: what stands in a task's way, when it should start, and how it was sized.

use highwater_common::api::{TaskExplanation, Window};
use highwater_common::ids::TaskId;
use highwater_common::units::Time;
use highwater_common::wording::counted;
use highwater_common::workflow::as_written;

use super::View;
use crate::amount::Amount;
use crate::cluster::{Node, NodeIndex};
use crate::kinds::Need;
use crate::placement::{Candidate, Prospect, Situation, WaitReason};
use crate::queue::QueueStatus;
use crate::run::{Phase, Run};
use crate::timeline::Timeline;

const MOST_PARENTS: usize = 100;

/// Returns a phrase such as `4 GiB of memory (1 GiB is free) and 1 gpu (0 are free)`, or `None` if `wanted` fits.
fn shortage(wanted: &Amount, free: &Amount) -> Option<String> {
    let mut parts = Vec::new();
    if wanted.memory > free.memory {
        parts.push(format!("{} of memory ({} is free)", wanted.memory, free.memory));
    }
    if wanted.cpus > free.cpus {
        parts.push(format!("{} ({} are free)", counted(wanted.cpus, "cpu"), free.cpus));
    }
    for (name, count) in wanted.resources.iter().filter(|(name, count)| **count > free.count(name)) {
        parts.push(format!("{count} {name} ({} are free)", free.count(name)));
    }
    (!parts.is_empty()).then(|| parts.join(" and "))
}

/// Says what a task that does not fit in a timeline waits for.
fn lack_in(timeline: &Timeline, wanted: &Amount) -> String {
    shortage(wanted, &timeline.free_just_now()).unwrap_or_else(|| {
        let free = timeline.unguaranteed();
        format!(
            "{} of memory ({free} is free, but running tasks are expected to grow into it)",
            wanted.memory
        )
    })
}

impl View<'_> {
    /// Explains a task that has not started. `need` is what its next attempt would have.
    pub(crate) fn explain(&self, now: Time, run: &Run, task: TaskId, need: Option<Need>) -> TaskExplanation {
        let (id, view, queue) = (run.id(), run.workflow.task(task), &self.queue[run.id()]);
        let parents = view.parents().iter().filter(|parent| !run.phase(**parent).has_ended());
        let waits_for: Vec<String> = parents
            .clone()
            .take(MOST_PARENTS)
            .map(|parent| run.workflow.task(*parent).name().into())
            .collect();
        let waits_for_room = queue.status(task) == QueueStatus::Ready && queue.obstacle.is_none();
        let situation =
            Situation { now, cluster: self.cluster, run, queue, turns: &self.queue.turns, is_dry_run: false };
        let candidate =
            need.clone().filter(|_| waits_for_room).map(|need| Candidate::new(situation, task, need));
        let outlook = candidate.as_ref().and_then(|candidate| self.inputs_outlook(situation, candidate));
        let reason = match (run.phase(task), &candidate) {
            (Phase::Waiting { .. }, _) => waits_for.first().map(|first| match parents.count() - 1 {
                0 => format!("waits for its parent {first}"),
                more => format!("waits for its parents: {first} and {more} more"),
            }),
            (Phase::Joining { .. }, _) => Some(format!("waits for {} of its members", parents.count())),
            (Phase::Ready, Some(candidate)) => (self.why_inputs_hold_back(run, task))
                .or_else(|| outlook.as_ref()?.reason.clone())
                .or_else(|| {
                    self.why_no_room(situation, candidate, outlook.as_ref().map(|outlook| outlook.route.node))
                }),
            _ => None,
        };
        // Without a plan, a hold still says when the room should be there.
        let held = self.cluster.node_held_for(id, task).zip(need.as_ref());
        let held =
            held.map(|(node, need)| (self.cluster[node].timeline.opening_for(now, &need.amount).start, node));
        let planned =
            self.replanner.forecast(id).and_then(|forecast| forecast.task_starts.get(&task).copied());
        let start = if queue.has_plan() { planned.max(held) } else { held.or(planned) };
        let (start, transfer) = match (self.fetch_under_way(now, run, task), outlook) {
            (Some((done, node, transfer)), _) => (Some((done, node)), Some(transfer)),
            (None, Some(outlook)) => (Some((outlook.route.start, outlook.route.node)), outlook.transfer),
            (None, None) => (start, None),
        };
        TaskExplanation {
            task: view.name().into(),
            kind: as_written(&run.kind(task).name),
            state: run.task(task).record.state,
            reason: reason.or_else(|| self.reasons_for_waiting(id, &[task]).pop()?),
            waits_for,
            starts_at: start.map(|(time, _)| time.max(now)),
            node: start.map(|(_, node)| self.cluster[node].name().clone()),
            expected_duration_s: need.as_ref().and_then(|need| Some(need.duration?.as_secs_f64())),
            memory_bytes: need.as_ref().map(|need| need.reservation),
            guaranteed_at_start_bytes: need.as_ref().and_then(|need| Some(need.forecast?.at_start())),
            basis: need.as_ref().map(|need| need.basis),
            cpus: need.as_ref().map(|need| need.cpus),
            cpus_basis: need.as_ref().map(|need| need.cpus_basis),
            successes: need.map(|need| need.observations).filter(|count| *count > 0),
            pause: None,
            transfer,
        }
    }

    /// Asks the filters about the node that the task has `chosen` for its inputs or that holds room for it, or else
    /// about the one where it should fit first.
    fn why_no_room(
        &self,
        situation: Situation,
        candidate: &Candidate,
        chosen: Option<NodeIndex>,
    ) -> Option<String> {
        let (Situation { now, cluster, run, queue, .. }, task) = (situation, candidate.task());
        let wanted = &candidate.need.amount;
        if !situation.fits_in_bounds(candidate) {
            let short = lack_in(queue.bounds(), &wanted.without_resources());
            return Some(format!("waits within its run's bounds for {short}"));
        }
        let node = match chosen.or(cluster.node_held_for(run.id(), task)) {
            Some(held) => &cluster[held],
            None => (queue.queue_of(task).eligible.nodes.iter().map(|node| &cluster[*node]))
                .filter(|node| node.takes_work() && wanted.fits_in(node.capacity()))
                .min_by_key(|node| {
                    let prospect = Prospect::once_there_is_room(now, candidate, node);
                    let is_refused = !matches!(prospect.wait_reason(), None | Some(WaitReason::HeldFor(..)));
                    (is_refused, prospect.start())
                })?,
        };
        Some(match Prospect::now(now, candidate, node).wait_reason() {
            Some(reason) => self.put_into_words(reason, candidate, node),
            None => format!("would fit on {}, but would delay tasks of its run that go first", node.name()),
        })
    }

    fn put_into_words(&self, reason: WaitReason, candidate: &Candidate, node: &Node) -> String {
        let name = node.name();
        let objection = match reason {
            WaitReason::NoRoom => {
                let short = lack_in(&node.timeline, &candidate.need.amount);
                let is_held = self.cluster.node_held_for(candidate.contender.run, candidate.task()).is_some();
                let why_there = if is_held { "which holds room for it" } else { "where it should fit first" };
                return format!("waits for {short} on {name}, {why_there}");
            }
            WaitReason::FilesElsewhere => "its files are on another node".into(),
            WaitReason::FailedThere => "has failed there, and waits for another node".into(),
            WaitReason::AllocationEndsAt(end) => format!("its allocation ends too soon, at {end:.0}"),
            WaitReason::NotTakingWork => "that node takes no new task just now".into(),
            WaitReason::PausedOnNode(paused) | WaitReason::PausedInRun(paused) => {
                let run = &self.runs[paused.run];
                let (task, owner) = (run.workflow.task(paused.task).name(), &run.record().owner);
                format!("{task} of {owner}'s run {} is paused there, and gets memory first", run.id().short())
            }
            WaitReason::InTheWayOf(booked) => {
                let owner = self.cluster.booking(&booked.id).map_or("", |booking| &booking.owner);
                let Window { start, end } = booked.window;
                format!("would be in the way of {owner}'s booking {}, from {start:.0} to {end:.0}", booked.id)
            }
            WaitReason::ScratchTaken(other) => {
                format!("run {} has its scratch there, and a node has one at a time", other.short())
            }
            WaitReason::HeldFor(id, task) => {
                let (task, owner) = (self.runs[id].workflow.task(task).name(), &self.runs[id].record().owner);
                format!("room there is held for {task} of {owner}'s run {}", id.short())
            }
        };
        format!("would fit on {name}, but {objection}")
    }
}
