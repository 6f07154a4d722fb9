//! Decides which run is reviewed when, and keeps each run's forecast.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::api::FinishEstimate;
use highwater_common::ids::RunId;
use highwater_common::units::Time;

use super::backlog::{Backlog, Queued};
use super::forecast::Forecast;
use super::review::BRIEF;
use super::{Effort, Review, Reviewed};
use crate::cluster::Cluster;
use crate::kinds::Kinds;
use crate::queue::{Queue, RunQueue};
use crate::run::{Run, Runs};
use crate::timers::Timers;

/// A run of brief tasks waits this long for its first review, since it may well be over by then.
const FIRST_DELAY: Duration = Duration::from_secs(1);
/// The shortest time between two routine reviews of one run, and the longest that a review stays good.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// A rough estimate stays good for this long.
const ROUGH_INTERVAL: Duration = Duration::from_secs(5);
/// What building the planner's input may cost for each task.
const COST_PER_TASK: Duration = Duration::from_micros(40);
/// The reviews of one run take at most one part in this many of a core.
const PART_FOR_ONE_RUN: u32 = 10;
/// The routine reviews of all runs together take at most one part in this many, and each counts as at least so long.
const PART_FOR_ALL_RUNS: u32 = 4;
const LEAST_COST: Duration = Duration::from_millis(12);
/// Time that routine reviews have not used can be saved up, to this much.
const MOST_SAVED: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Reviews {
    forecast: Forecast,
    /// How many reviews the run has had since it last gained tasks.
    count: u32,
    task_count: usize,
    /// Until this time, the run is reviewed again only if the nodes, the runs or the bookings change.
    good_until: Time,
    seen_version: u64,
    in_backlog: Option<Queued>,
}

#[derive(Default)]
pub struct Replanner {
    runs: HashMap<RunId, Reviews>,
    /// When each run is next looked at, unless a review of it is under way. First reviews never wait for others.
    first: Timers<RunId>,
    routine: Timers<RunId>,
    /// No routine review starts before this time.
    routine_resumes_at: Time,
    /// Counts the runs that have come and gone.
    run_changes: u64,
    backlog: Backlog,
}

impl Replanner {
    pub fn add_run(&mut self, now: Time, run: &Run) {
        let is_worth_planning = run.mean_duration >= BRIEF && run.task_count() > 1;
        let delay = if is_worth_planning { Duration::ZERO } else { FIRST_DELAY };
        self.first.set(now.max(run.record().queued_at) + delay, run.id());
        self.runs.insert(run.id(), Reviews::default());
        self.run_changes += 1;
    }

    pub fn remove_run(&mut self, id: RunId) {
        if let Some(queued) = self.runs.remove(&id).and_then(|reviews| reviews.in_backlog) {
            self.backlog.remove(queued);
        }
        self.run_changes += 1;
    }

    /// Brings a run's part in the backlog up to date, after a change to the run or to its forecast.
    pub fn update_backlog(&mut self, run: &Run, queue: &RunQueue) {
        let Some(reviews) = self.runs.get_mut(&run.id()) else { return };
        let queued = Queued { priority: run.record().priority, work: reviews.forecast.work };
        let queued = queue.wants_room().then_some(queued);
        if let Some(old) = std::mem::replace(&mut reviews.in_backlog, queued) {
            self.backlog.remove(old);
        }
        if let Some(new) = queued {
            self.backlog.add(new);
        }
    }

    /// Returns the next review that is due. That run gets no other until [`Self::on_reviewed`] has had this one.
    pub fn take_review(
        &mut self,
        now: Time,
        runs: &Runs,
        queue: &mut Queue,
        cluster: &Cluster,
        kinds: &mut Kinds,
    ) -> Option<Review> {
        let version = cluster.version() + self.run_changes;
        loop {
            let first = self.first.pop_due(now);
            let may_do_routine = self.routine_resumes_at <= now;
            let id = first.or_else(|| may_do_routine.then(|| self.routine.pop_due(now))?)?;
            let (Some(run), Some(reviews)) = (runs.get(id), self.runs.get_mut(&id)) else { continue };
            // A run that only waits for its `on_end` has nothing to plan. Of an open run too little is known.
            if run.tasks_left() == 0 || run.is_for_jobs() {
                continue;
            }
            if reviews.task_count != run.task_count() {
                reviews.task_count = run.task_count();
                reviews.count = 0;
            } else if now < reviews.good_until && reviews.seen_version == version {
                self.routine.set(now + SHORTEST_INTERVAL, id);
                continue;
            }
            reviews.seen_version = version;
            // A quick search comes first, so that few tasks start without a plan, and then a whole one.
            let effort = Effort::Part([8, 1].get(reviews.count as usize).copied().unwrap_or(4));
            if let Some(review) = Review::prepare(now, effort, run, &mut queue[id], cluster, kinds) {
                return Some(review);
            }
            reviews.forecast = Forecast::rough(now, run, &queue[id], cluster, kinds);
            reviews.good_until = now + ROUGH_INTERVAL;
            self.update_backlog(run, &queue[id]);
            self.routine.set(now + SHORTEST_INTERVAL, id);
            if first.is_none() {
                self.charge(now, Duration::ZERO);
            }
        }
    }

    /// Takes in a review's forecast. Returns its run, unless that has ended or been retried meanwhile.
    pub fn on_reviewed<'a>(
        &mut self,
        now: Time,
        reviewed: &Reviewed,
        runs: &'a Runs,
        queue: &Queue,
    ) -> Option<&'a Run> {
        let id = reviewed.review.run;
        let run = runs.get(id).filter(|_| queue[id].arrived_in == reviewed.review.arrived_in)?;
        let reviews = self.runs.get_mut(&id)?;
        reviews.forecast = Forecast::from_review(reviewed);
        reviews.count += 1;
        let is_first = reviews.count == 1;
        let input_cost = COST_PER_TASK * u32::try_from(reviewed.review.input.tasks.len()).unwrap_or(0);
        if is_first && reviewed.was_searched {
            reviews.good_until = now;
            self.first.set(now, id);
        } else {
            let length = Duration::from_millis(reviewed.schedule.end());
            reviews.good_until = now + (length / 20).min(LONGEST_INTERVAL);
            let rest = (reviewed.effort + input_cost) * PART_FOR_ONE_RUN;
            self.routine.set(now + rest.max(SHORTEST_INTERVAL), id);
        }
        if !is_first {
            let may_have_searched = reviewed.was_searched || reviewed.review.input.gains_by_forecasts();
            self.charge(now, if may_have_searched { reviewed.effort + input_cost } else { input_cost });
        }
        self.update_backlog(run, &queue[id]);
        Some(run)
    }

    /// Puts off the next routine review, in proportion to the cost of one that has been done.
    fn charge(&mut self, now: Time, cost: Duration) {
        let from = self.routine_resumes_at.max(now - MOST_SAVED);
        self.routine_resumes_at = from + cost.max(LEAST_COST) * PART_FOR_ALL_RUNS;
    }

    pub fn forecast(&self, id: RunId) -> Option<&Forecast> {
        self.runs.get(&id).map(|reviews| &reviews.forecast)
    }

    /// A forecast sees only what other runs have started. This adds the delay from what they have queued.
    pub fn finish_estimate(&self, now: Time, run: &Run, queue: &RunQueue) -> Option<FinishEstimate> {
        let Reviews { forecast, in_backlog, .. } = self.runs.get(&run.id())?;
        let length = forecast.length.filter(|_| run.tasks_left() > 0)?;
        let own = Queued { priority: run.record().priority, work: forecast.work };
        let has_booking = run.record().booking.is_some();
        let ahead =
            if has_booking { Duration::ZERO } else { self.backlog.ahead_of(own, in_backlog.is_some()) };
        // The forecast of a run in a long queue may be old, but none of its work is done while it waits.
        let is_waiting = !ahead.is_zero() && queue.running().is_empty();
        let work_starts = if is_waiting { now.max(forecast.start) } else { forecast.start };
        let delay = (work_starts + own.work + ahead) - (forecast.start + length.median);
        Some(FinishEstimate {
            expected_at: now.max(forecast.start + length.median + delay),
            likely_by: now.max(forecast.start + length.likely + delay),
        })
    }
}
