//! Events about runs and bookings: arrivals, cancels and reviews.

use std::time::Duration;

use highwater_common::api::{Booking, Window};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;
use highwater_predictor::Predictor;

use super::Scheduler;
use super::state::RunTimer;
use crate::cluster::{Conflict, Delivery, Wanted};
use crate::queue::{RunQueue, Running};
use crate::records::{AttemptRecord, Record, Stop};
use crate::replan::{Review, Reviewed};
use crate::run::{Run, RunSource};

/// A run that the scheduler can take on at little cost.
pub struct PreparedRun {
    run: Box<Run>,
    queue: Box<RunQueue>,
    running: Vec<AttemptRecord>,
    retry_delays: Vec<(TaskId, Time)>,
    history: Predictor,
}

impl RunSource {
    /// Does the work that grows with the workflow, on whatever thread calls it.
    pub fn prepare(mut self) -> PreparedRun {
        let delayed = self.tasks.iter().filter_map(|(task, record)| Some((*task, record.not_before?)));
        let retry_delays = delayed.collect();
        let mut run = Box::new(Run::load(&mut self));
        let queue = Box::new(RunQueue::new(&mut run));
        PreparedRun { run, queue, running: self.running, retry_delays, history: self.history }
    }
}

impl PreparedRun {
    pub fn id(&self) -> RunId {
        self.run.id()
    }
}

impl Scheduler {
    /// Takes on a run that is not live. The nodes of a restored run must have been restored first.
    pub fn on_run(&mut self, prepared: PreparedRun) {
        let PreparedRun { mut run, mut queue, running, retry_delays, history } = prepared;
        let (id, now) = (run.id(), self.driving.now);
        self.kinds.predictor.absorb(history);
        if let Some(deadline) = run.record().deadline {
            self.driving.timers.set(deadline, (id, RunTimer::Timeout));
        }
        for (task, end) in retry_delays {
            self.driving.timers.set(end, (id, RunTimer::RetryDelayEnds(task)));
        }
        queue.arrived_in = self.outbox.batch();
        if let Some(node) = run.record().scratch.as_ref().and_then(|node| self.cluster.find(node)) {
            queue.create_scratch(now, &mut run, node, &mut self.cluster);
        }
        self.replanner.add_run(now, &run);
        self.queue.insert(now, run.record(), queue);
        self.runs.insert(run);
        self.note_dataset_makers(id);
        for attempt in running {
            self.restore_attempt(attempt);
        }
    }

    /// Does nothing to a run that has ended.
    pub fn on_cancel(&mut self, id: RunId) {
        self.stop_run(id, Stop::Cancelled);
    }

    /// Cancels the runs that still have tasks of their own to do, and so leaves every `on_end` alone.
    pub fn on_cancel_of_all(&mut self) {
        let has_work = |run: &&Run| run.tasks_left() > 0 || run.record().takes_jobs();
        let working = self.runs.iter().filter(has_work).filter(|run| run.record().reports_on.is_none());
        for id in Vec::from_iter(working.map(Run::id)) {
            self.on_cancel(id);
        }
    }

    /// For a cancel that survives a crash without the store, so that the run's attempts can be ended at once.
    pub fn on_stored_cancel(&mut self, id: RunId) {
        self.on_cancel(id);
        let Some(queue) = self.queue.get(id) else { return };
        for running in queue.running().values() {
            self.cluster.deliver(running.node, running.attempt, Delivery::Stopping, &mut self.outbox);
        }
    }

    pub(super) fn stop_run(&mut self, id: RunId, stop: Stop) {
        if self.stop_during_on_end(id, stop) {
            return;
        }
        let Some(run) = self.runs.get_mut(id).filter(|run| run.record().stop < Some(stop)) else { return };
        run.stop(stop);
        let running = self.queue[id].running().values().copied();
        let stopped: Vec<_> = running.filter(|running| run.is_stopped(running.attempt.task)).collect();
        self.stop_attempts(stopped);
    }

    pub(super) fn stop_attempts(&mut self, attempts: Vec<Running>) {
        for running in attempts {
            let (node, attempt) = (running.node, running.attempt);
            if self.cluster[node].attempts[&attempt].delivery == Delivery::Withheld {
                self.take_back(node, attempt, None);
            } else {
                // If a crash undid the stop, the attempt would have been ended for nothing.
                self.cluster.deliver_once_stored(node, attempt, Delivery::Stopping, &mut self.outbox);
            }
        }
    }

    /// The clock has jumped forward by this much. That time does not count against any run's `timeout` or lease.
    pub fn on_clock_jump(&mut self, by: Duration) {
        for clocks in self.driving.open_runs.values_mut() {
            clocks.heard_at = clocks.heard_at + by;
        }
        let deadlines = self.runs.iter().filter_map(|run| Some((run.id(), run.record().deadline?)));
        for (id, deadline) in deadlines.collect::<Vec<_>>() {
            self.driving.timers.cancel(deadline, (id, RunTimer::Timeout));
            self.driving.timers.set(deadline + by, (id, RunTimer::Timeout));
            if let Some(run) = self.runs.get_mut(id) {
                run.record_mut().deadline = Some(deadline + by);
            }
        }
    }

    /// Returns the next review that is due. Its run gets no other until [`Self::on_reviewed`] has had this one.
    pub fn take_review(&mut self, now: Time) -> Option<Review> {
        self.driving.now = now;
        if self.cluster.awaits_nodes() {
            return None;
        }
        self.replanner.take_review(now, &self.runs, &mut self.queue, &self.cluster, &mut self.kinds)
    }

    pub fn on_reviewed(&mut self, now: Time, reviewed: &Reviewed) {
        let Some(run) = self.replanner.on_reviewed(now, reviewed, &self.runs, &self.queue) else { return };
        let (id, queue) = (run.id(), &mut self.queue[run.id()]);
        if let Some(plan) = reviewed.plan_for(run) {
            queue.adopt_plan(plan);
        } else if let Some(ranks) = reviewed.ranks_for(run) {
            queue.adopt_ranks(ranks);
        } else {
            return;
        }
        self.cluster.reprioritise_holds(id, |task| queue.priority(task));
        self.runs.revisit(id);
    }

    /// Books the first free window of this length that starts within `starts`. A start in the past means now.
    pub fn book(
        &mut self,
        now: Time,
        (id, owner): (String, String),
        wanted: &Wanted,
        starts: Window,
        length: Duration,
    ) -> Result<Booking, Conflict> {
        let (window, parts) = self.cluster.find_window(now, wanted, starts, length)?;
        let booking = Booking { id, owner, window, parts };
        self.outbox.store(Record::Booking(Box::new(booking.clone())));
        self.cluster.add_booking(booking.clone());
        Ok(booking)
    }

    /// Takes in a booking from the store. Its nodes must have been restored first.
    pub fn restore_booking(&mut self, booking: Booking) {
        self.cluster.add_booking(booking);
    }

    /// The booking's runs go on like any others.
    pub fn remove_booking(&mut self, id: &str) {
        self.cluster.remove_booking(id, &mut self.outbox);
    }
}
