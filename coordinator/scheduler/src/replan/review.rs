//! One review of a run: a search for a better plan, and an estimate of its end. It runs on any thread.

use std::collections::VecDeque;
use std::time::Duration;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow::{Policy, TaskView};
use highwater_planner::{Problem, STEPS_PER_MS, Schedule};

use super::{PlannerInput, Purpose, millis, pending_in_order};
use crate::cluster::{Cluster, NodeIndex};
use crate::kinds::Kinds;
use crate::outbox::Batch;
use crate::queue::{Obstacle, RunQueue};
use crate::run::Run;

/// A larger run, or a run on a larger cluster, goes by upward rank and gets only a rough estimate.
const MOST_TASKS: u64 = 5000;
const MOST_NODES: usize = 128;
const LONGEST_SEARCH_MS: u64 = 400;
/// A search takes at most one part in this many of the time that it could shorten.
const SEARCH_PART: u64 = 40;
/// If tasks are briefer than this on average, following a plan costs more than it saves.
pub(super) const BRIEF: Duration = Duration::from_millis(20);
/// A run that gains by forecasts leaves the order of its ranks only for one that is shorter by this factor. A searched
/// order leaves less slack for tasks that take longer than expected.
const CLEARLY_SHORTER: f64 = 1.1;

#[derive(Clone, Copy)]
pub enum Effort {
    /// The longest search, whatever the run's length.
    Most,
    /// One part in this many of the search that suits the run's length.
    Part(u64),
}

pub struct Review {
    pub(super) run: RunId,
    /// Tells the run from an earlier or later `retry` of it.
    pub(super) arrived_in: Batch,
    pub(super) task_count: usize,
    pub(super) start: Time,
    pub(super) input: PlannerInput,
    may_search: bool,
    places_by_files: bool,
    effort: Effort,
}

pub struct Reviewed {
    pub(super) review: Review,
    pub(crate) schedule: Schedule,
    pub(super) was_searched: bool,
    /// Set for a run that gains by forecasts, if `schedule` has an order that is clearly better than its ranks.
    has_better_order: bool,
    /// The ends of the plan with durations drawn at random, sorted, in milliseconds from its start.
    pub(crate) ends: Vec<u64>,
    pub(super) effort: Duration,
}

impl Review {
    /// Returns `None` for a run that is too large, or that has a task which cannot be planned as things are.
    pub(crate) fn prepare(
        now: Time,
        effort: Effort,
        run: &Run,
        queue: &mut RunQueue,
        cluster: &Cluster,
        kinds: &mut Kinds,
    ) -> Option<Self> {
        let is_small = run.tasks_left() <= MOST_TASKS && cluster.present().nth(MOST_NODES).is_none();
        // The planner knows nothing of tasks that are yet to be added, or that must share a node.
        let is_known = !run.has_unexpanded_groups() && !run.needs_scratch();
        let is_flow = run.record().policy == Policy::Flow;
        if !is_small || !is_known || !(is_flow || queue.stages().is_some()) {
            return None;
        }
        let start = match queue.obstacle {
            None => now,
            Some(Obstacle::BookingOpensAt(start)) => start.max(now),
            Some(Obstacle::EarlierRun(_)) => return None,
        };
        queue.catch_up_with_cluster(run, cluster);
        let pending = pending_in_order(run, queue);
        let input = PlannerInput::new(now, Purpose::Review(start), &pending, run, queue, cluster, kinds);
        if input.left_out > 0 || input.nodes.is_empty() {
            return None;
        }
        let has_files = |task: TaskView| !task.inputs().is_empty() || !task.outputs().is_empty();
        // A search does not know which node has which file.
        let places_by_files = run.moves_files()
            && input.nodes.len() > 1
            && pending.iter().any(|(task, _)| has_files(run.workflow.task(*task)));
        let may_search = is_flow && !places_by_files && input.unknown * 2 <= input.tasks.len();
        let (arrived_in, task_count) = (queue.arrived_in, run.task_count());
        Some(Self {
            run: run.id(),
            arrived_in,
            task_count,
            start,
            input,
            may_search,
            places_by_files,
            effort,
        })
    }

    pub fn run(self) -> Reviewed {
        let (problem, tasks) = (&self.input.problem, self.input.tasks.len() as u64);
        let unsearched = highwater_planner::follow(problem);
        let effort_ms = match self.effort {
            Effort::Most => LONGEST_SEARCH_MS,
            Effort::Part(parts) => (unsearched.end() / SEARCH_PART).min(LONGEST_SEARCH_MS) / parts,
        };
        let steps = effort_ms * STEPS_PER_MS;
        let total_length: u64 = problem.tasks.iter().map(|task| task.length).sum();
        let is_worth_searching = self.may_search && tasks > 1 && total_length >= tasks * millis(BRIEF);
        // A search packs each task as a block of one size, so its plan would forbid all overbooking.
        let was_searched = is_worth_searching && !self.input.gains_by_forecasts();
        let found = if was_searched {
            Some(highwater_planner::search(problem, steps))
        } else {
            is_worth_searching.then(|| clearly_better_than_ranks(problem, steps)).flatten()
        };
        let has_better_order = found.is_some() && !was_searched;
        let schedule = found.unwrap_or(unsearched);
        let ends = highwater_planner::possible_ends(problem, &schedule, steps / 4);
        let effort = Duration::from_millis(effort_ms);
        Reviewed { review: self, schedule, was_searched, has_better_order, ends, effort }
    }
}

/// Ranks take no account of sizes. They can leave for last those tasks that are too large to run beside each other.
fn clearly_better_than_ranks(problem: &Problem, steps: u64) -> Option<Schedule> {
    let by_rank = highwater_planner::by_rank(problem).end();
    let is_clearly_shorter = |end: u64| end as f64 * CLEARLY_SHORTER < by_rank as f64;
    let could_be_found = is_clearly_shorter(highwater_planner::lower_bound(problem));
    could_be_found
        .then(|| highwater_planner::search(problem, steps))
        .filter(|it| is_clearly_shorter(it.end()))
}

impl Reviewed {
    /// Returns fresh ranks for a run that goes by those, because its files travel or it gains more by forecasts.
    pub(crate) fn ranks_for(&self, run: &Run) -> Option<Vec<(TaskId, Duration)>> {
        let input = &self.review.input;
        let goes_by_ranks = self.review.places_by_files || input.gains_by_forecasts();
        if !goes_by_ranks || run.task_count() != self.review.task_count {
            return None;
        }
        let ranks: Vec<(usize, Duration)> = if self.has_better_order {
            self.schedule.order().into_iter().rev().zip((0..).map(Duration::from_nanos)).collect()
        } else {
            input.problem.ranks().into_iter().map(Duration::from_millis).enumerate().collect()
        };
        Some(ranks.into_iter().filter_map(|(position, rank)| Some((input.tasks[position]?, rank))).collect())
    }

    /// Returns the plan that was found, unless the run has gained tasks, such as samples, since the review began.
    pub(crate) fn plan_for(&self, run: &Run) -> Option<VecDeque<(TaskId, NodeIndex)>> {
        let PlannerInput { tasks, nodes, .. } = &self.review.input;
        let step = |position: usize| Some((tasks[position]?, nodes[self.schedule.0[position].site]));
        // A plan knows nothing of tasks that are opened again, or that wait for those.
        let is_valid =
            self.was_searched && run.task_count() == self.review.task_count && !run.is_recovering();
        is_valid.then(|| self.schedule.order().into_iter().filter_map(step).collect())
    }
}
