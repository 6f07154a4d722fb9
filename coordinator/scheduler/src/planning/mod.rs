//! Reviews of live runs, which give each a plan and a finish estimate.
//!
//! The scheduler only takes the picture. The driver has it searched on another thread while dispatch goes on,
//! and hands back what was found.

mod follow;
mod outlook;
mod picture;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow::Policy;
use highwater_planner::{STEPS_PER_MS, Schedule};

pub use self::outlook::Outlook;
pub use self::picture::{Picture, Purpose, millis};
use crate::Scheduler;
use crate::cluster::NodeIndex;
use crate::durability::Batch;
use crate::run::{Phase, Run};

/// A larger run, or one on a larger cluster, goes by upward rank and gets a rough estimate.
const MOST_TASKS: u64 = 5000;
const MOST_NODES: usize = 128;
const LONGEST_SEARCH_MS: u64 = 400;
/// A search takes at most one part in this many of the time that it could shorten.
const SEARCH_PART: u64 = 40;
/// Tasks briefer than this on average are over before following a plan could pay.
pub const BRIEF: Duration = Duration::from_millis(20);
/// What taking the picture of one task may cost the event loop.
const PICTURE_PER_TASK: Duration = Duration::from_micros(40);
/// A run's reviews take at most one part in this many of a core.
const REST: u32 = 10;
const SOONEST: Duration = Duration::from_millis(500);
const LATEST: Duration = Duration::from_secs(60);

/// When a run is to be looked at again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reviews {
    pub count: u32,
    /// Until then only a change of the nodes, the runs or the bookings brings a review.
    stale_at: Time,
    seen: (u64, u64),
}

impl Reviews {
    /// For a run that has changed too much for its last review to say anything.
    pub fn make_due(&mut self) {
        *self = Self::default();
    }
}

pub struct Review {
    run: (RunId, Batch),
    /// How many the run had.
    tasks: usize,
    at: Time,
    picture: Picture,
    may_search: bool,
    /// The part of a whole search to do. `None` is all of the longest, whatever the run's length.
    part: Option<u64>,
}

pub struct Reviewed {
    review: Review,
    schedule: Schedule,
    is_searched: bool,
    pub(crate) ends: Vec<u64>,
    cost: Duration,
}

impl Review {
    pub fn run(self) -> Reviewed {
        let (problem, tasks) = (&self.picture.problem, self.picture.tasks.len() as u64);
        let so_far = highwater_planner::follow(problem);
        let effort = self
            .part
            .map_or(LONGEST_SEARCH_MS, |part| (so_far.end() / SEARCH_PART).min(LONGEST_SEARCH_MS) / part);
        let lengths: u64 = problem.tasks.iter().map(|task| task.length).sum();
        let is_searched = self.may_search && tasks > 1 && lengths >= tasks * millis(BRIEF);
        let schedule =
            if is_searched { highwater_planner::search(problem, effort * STEPS_PER_MS) } else { so_far };
        let ends = highwater_planner::possible_ends(problem, &schedule, effort * STEPS_PER_MS / 4);
        Reviewed { review: self, schedule, is_searched, ends, cost: Duration::from_millis(effort) }
    }
}

impl Reviewed {
    pub(crate) fn planned_end(&self) -> u64 {
        self.schedule.end()
    }
}

impl Run {
    /// The tasks that have not started, by stage and rank, and each after its parents.
    pub(crate) fn unstarted(&self) -> Vec<(TaskId, Option<NodeIndex>)> {
        let is_unstarted = |task: &TaskId| !matches!(self.task(*task).phase, Phase::Running | Phase::Ended);
        let parents =
            |task: TaskId| self.workflow.task(task).parents().iter().filter(|it| is_unstarted(it)).count();
        let mut waits: HashMap<TaskId, usize> =
            self.workflow.task_ids().filter(is_unstarted).map(|it| (it, parents(it))).collect();
        let entry = |task: TaskId| {
            Reverse((self.stages.as_ref().map_or(0, |it| it.ahead(task)), self.task(task).priority))
        };
        let mut ready: BinaryHeap<_> =
            waits.iter().filter(|(_, waits)| **waits == 0).map(|(task, _)| entry(*task)).collect();
        let (planned, mut order): (HashMap<_, _>, _) = (self.route.iter().copied().collect(), Vec::new());
        while let Some(Reverse((_, priority))) = ready.pop() {
            order.push((priority.task, planned.get(&priority.task).copied()));
            // A `retry` can add edges to the graph that the workflow lacks, and that were not counted above.
            let is_counted =
                |child: &&TaskId| self.workflow.task(**child).parents().binary_search(&priority.task).is_ok();
            for child in self.children(priority.task).iter().filter(is_counted) {
                let is_free = waits.get_mut(child).is_some_and(|waits| (*waits -= 1, *waits == 0).1);
                ready.extend(is_free.then(|| entry(*child)));
            }
        }
        order
    }
}

impl Scheduler {
    /// The next review that is due. The run gets no other until [`Self::on_reviewed`] has had this one.
    pub fn take_review(&mut self, now: Time) -> Option<Review> {
        self.now = now;
        while self.reviews.first().is_some_and(|(due, _)| *due <= now) && !self.cluster.awaits_nodes() {
            let (_, id) = self.reviews.pop_first()?;
            let seen = (self.cluster.shape(), self.load_changes);
            let Some(run) = self.runs.get_mut(&id) else { continue };
            if run.reviews.stale_at <= now || run.reviews.seen != seen {
                (run.reviews.seen, run.reviews.stale_at) = (seen, now + SOONEST * REST);
                // A quick search first, so that few tasks start without a plan, and then a whole one.
                let part = [8, 1].get(run.reviews.count as usize).copied().unwrap_or(4);
                match self.review(now, id, Some(part)) {
                    Some(review) => return Some(review),
                    None => self.estimate_roughly(now, id),
                }
            }
            self.reviews.insert((now + SOONEST, id));
        }
        None
    }

    /// `None` for a run that is too large, or has a task that cannot be placed as things are.
    pub(crate) fn review(&mut self, now: Time, id: RunId, part: Option<u64>) -> Option<Review> {
        let at = self.opens_at(id).unwrap_or(now).max(now);
        let run = self.runs.get_mut(&id)?;
        run.see(&self.cluster, self.config.oversubscribe);
        let is_small = run.record.counts.total - run.record.counts.ended() <= MOST_TASKS
            && self.cluster.present().count() <= MOST_NODES;
        let (is_flow, arrived_in) = (run.record.policy == Policy::Flow, run.arrived_in);
        // The planner knows nothing of tasks that are yet to come, or that must share a node.
        let is_known = run.groups.folded == 0 && run.scratch.users == 0;
        let unstarted =
            (is_small && is_known && !run.waits_for_another_run() && (is_flow || run.stages.is_some()))
                .then(|| run.unstarted())?;
        let picture = self
            .picture(at, id, &unstarted, Purpose::Reviewing)
            .filter(|it| it.left_out == 0 && !it.nodes.is_empty())?;
        let may_search = is_flow && picture.unknown * 2 <= picture.tasks.len();
        Some(Review {
            run: (id, arrived_in),
            tasks: self.runs[&id].tasks.len(),
            at,
            picture,
            may_search,
            part,
        })
    }

    pub fn on_reviewed(&mut self, now: Time, reviewed: &Reviewed) {
        let Reviewed { review: Review { run: (id, arrived_in), at, picture, .. }, schedule, .. } = reviewed;
        // The run may have ended, and even been retried, meanwhile.
        let Some(run) = self.runs.get_mut(id).filter(|run| run.arrived_in == *arrived_in) else { return };
        run.outlook = Outlook::of(*at, picture, schedule, &reviewed.ends);
        let rest =
            (reviewed.cost + PICTURE_PER_TASK * u32::try_from(picture.tasks.len()).unwrap_or(0)) * REST;
        let rest =
            if run.reviews.count == 0 && reviewed.is_searched { Duration::ZERO } else { rest.max(SOONEST) };
        let keeps_for = (Duration::from_millis(schedule.end()) / 20).min(LATEST);
        run.reviews.stale_at = if rest.is_zero() { now } else { now + keeps_for };
        run.reviews.count += 1;
        self.reviews.insert((now + rest, *id));
        // Samples may have been added meanwhile.
        if reviewed.is_searched && run.tasks.len() == reviewed.review.tasks {
            let placed = |index: usize| Some((picture.tasks[index]?, picture.nodes[schedule.0[index].site]));
            run.take_route(schedule.order().into_iter().filter_map(placed).collect());
            // A hold that was given up here could go to another run, as often as plans change.
            for (task, node) in &run.holds {
                let priority = run.task(*task).priority;
                self.cluster.update(*node, |node| node.hold.iter_mut().for_each(|it| it.priority = priority));
            }
            self.touched.insert(*id);
        }
    }
}
