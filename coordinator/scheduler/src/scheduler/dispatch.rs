//! Dispatch follows any number of events. It brings the runs that have changed up to date, starts what can start, and
//! hands the changes to the outbox.

use highwater_common::ids::RunId;
use highwater_common::units::Time;

use super::Scheduler;
use super::state::RunTimer;
use crate::cluster::{Delivery, Eviction};
use crate::placement::Placer;
use crate::queue::{Obstacle, QueueStatus};
use crate::records::Stop;
use crate::run::Run;

impl Scheduler {
    pub fn dispatch(&mut self, now: Time) {
        self.dispatch_at_most(now, usize::MAX);
    }

    /// Stops once the batch has `most` starts. The next dispatch goes on from there.
    pub(crate) fn dispatch_at_most(&mut self, now: Time, most: usize) {
        self.driving.now = now;
        self.review_datasets();
        self.clear_booked_room();
        if self.driving.seen_version != self.cluster.version() {
            self.driving.seen_version = self.cluster.version();
            self.runs.revisit_all();
        }
        self.release_cold_start_waiters();
        loop {
            let changed = self.runs.changed();
            for &id in &changed {
                self.refresh(id);
                self.advance_on_end(id);
            }
            let has_news =
                !changed.is_empty() || self.cluster.has_freed_room() || self.driving.has_more_to_start;
            // After a restart, a task that looks ready may be running on a node that has not reported yet.
            if has_news && !self.cluster.awaits_nodes() {
                self.start_tasks(most);
            }
            self.follow_up_fetches();
            self.store_changed_runs();
            // The end of one run can release another that may not overlap it. A stop can free a cold start's place.
            self.release_cold_start_waiters();
            if self.runs.changed().is_empty() {
                return;
            }
        }
    }

    /// Returns the present time if the last dispatch was cut short, and another could go on now.
    pub(crate) fn unfinished_dispatch(&self) -> Option<Time> {
        (self.driving.has_more_to_start && self.outbox.store_obstacle.is_none()).then_some(self.driving.now)
    }

    /// Evicts what has run on, or grown, into an open booking.
    fn clear_booked_room(&mut self) {
        for (index, id) in self.cluster.attempts_in_booked_room(self.driving.now) {
            let (node, attempt) = (&self.cluster[index], &self.cluster[index].attempts[&id]);
            if attempt.delivery == Delivery::Withheld {
                self.take_back(index, id, None);
                continue;
            }
            // At its first size the task would fit beside the booking again, and grow again, for as long as that is
            // open.
            let claimed = node.claim_of(attempt).amount.memory;
            if claimed > attempt.record.claim.memory
                && let Some(run) = self.runs.get_mut(id.run)
            {
                let setbacks = run.task_record_mut(id.task).setbacks_mut();
                setbacks.exceeded = setbacks.exceeded.max(Some(claimed));
            }
            self.cluster.evict(index, id, Eviction::Booking, &mut self.outbox);
        }
    }

    fn release_cold_start_waiters(&mut self) {
        for id in self.kinds.cold_starts.guessed_sizes.take_outdated() {
            if self.runs.get(id).is_some() {
                self.queue[id].wake_for_new_sizes();
                self.runs.revisit(id);
            }
        }
        let released = self.kinds.cold_starts.take_released(|waiter| {
            let task = waiter.priority.task;
            let is_ready = self
                .runs
                .get(waiter.run)
                .and_then(|run| run.find_task(task))
                .is_some_and(|task| task.phase.is_ready());
            is_ready && self.queue[waiter.run].status(task) == QueueStatus::ColdStart
        });
        for waiter in released {
            if let Some(run) = self.runs.get_mut(waiter.run) {
                self.queue[waiter.run].sort_in(run, waiter.priority.task);
            }
        }
    }

    /// Brings all that follows from a run's changes up to date, short of starting tasks.
    pub(crate) fn refresh(&mut self, id: RunId) {
        let now = self.driving.now;
        let run = &self.runs[id];
        let booking = run.record().booking.as_ref().and_then(|booking| self.cluster.booking(booking));
        let opens_at = booking.map(|booking| booking.window.start).filter(|start| *start > now);
        self.queue[id].obstacle =
            self.runs.blocker_of(run).map(Obstacle::EarlierRun).or(opens_at.map(Obstacle::BookingOpensAt));
        while self.settle_tasks(id) {}
        self.ask_for_survey(id);
        self.ask_for_removals(id);

        let Some(run) = self.runs.get_mut(id) else { return };
        let queue = &mut self.queue[id];
        if !run.needs_scratch() {
            queue.remove_scratch(run, &mut self.cluster, &mut self.outbox);
        }
        // An expansion gives ids their meaning, so no new member may start before it is stored.
        queue.await_storage_of(run.tasks_known_to_no_node(), &self.outbox);
        queue.advance_stages(run, &self.cluster, &mut self.kinds);
        queue.rank_newly_ready(run, &mut self.kinds.predictor);
        queue.check_newly_ready(now, run);
        // A run can gain an obstacle after it has taken holds, when a run that was queued earlier arrives later.
        let cannot_start = |task| queue.obstacle.is_some() || queue.status(task) != QueueStatus::Ready;
        self.cluster.drop_holds_if(id, |_, task, _| cannot_start(task));
        queue.assign_probes(run, &mut self.cluster, &mut self.outbox);
        queue.fetching.cancel_unwanted(now, &mut self.cluster);
        let may_fetch = queue.wants_room() && (run.moves_files() || queue.fetching.has_remote_inputs);
        self.queue.note_inputs_to_fetch(id, may_fetch);
        self.queue.line_up(id);
    }

    /// Reuses, expands or fails the tasks that need no attempt for that. Returns true if more may follow from it.
    fn settle_tasks(&mut self, id: RunId) -> bool {
        self.settle_files(id);
        let Some(run) = self.runs.get_mut(id) else { return false };
        let (queue, cluster, bounds) = (&mut self.queue[id], &self.cluster, run.record().bounds);
        queue.catch_up(run, cluster);
        // After a restart, a task that looks undecided may be running on a node that has not reported yet.
        let has_undecided = |run: &Run| run.has_undecided() && !cluster.awaits_nodes();
        while has_undecided(run) {
            run.decide_next(|task| queue.room_for(task, cluster, bounds), &mut self.kinds.predictor);
            queue.catch_up(run, cluster);
        }
        for end in queue.check_homes(self.driving.now, run, cluster, &self.outbox) {
            self.driving.timers.set(end, (id, RunTimer::HomeGivenUp));
        }
        // An affinity group that has moved has new ready queues, whose nodes must be worked out.
        queue.catch_up(run, cluster);
        if run.take_fail_fast() {
            self.stop_run(id, Stop::FailFast);
            return true;
        }
        has_undecided(run)
            || run.has_steps_to_take()
            || run.has_to_give_up()
            || (queue.has_unchecked_homes() && !cluster.awaits_nodes())
    }

    fn start_tasks(&mut self, most: usize) {
        let mut plan_cache = None;
        loop {
            self.driving.has_more_to_start =
                self.outbox.starts() >= most || self.outbox.store_obstacle.is_some();
            if self.driving.has_more_to_start {
                break;
            }
            let mut placer = Placer {
                now: self.driving.now,
                runs: &self.runs,
                cluster: &mut self.cluster,
                queue: &mut self.queue,
                kinds: &mut self.kinds,
                is_dry_run: self.driving.is_dry_run,
                plan_cache: &mut plan_cache,
            };
            let Some(start) = placer.next_start() else { break self.cluster.on_placement_done() };
            self.start(start);
        }
    }

    /// Has the changed runs stored, and lets go of those that have ended.
    fn store_changed_runs(&mut self) {
        for id in self.runs.changed() {
            self.replanner.update_backlog(&self.runs[id], &self.queue[id]);
            self.watch_open_run(id);
        }
        for run in self.runs.store_changes(self.driving.now, &mut self.outbox) {
            self.queue.remove(run.id());
            self.replanner.remove_run(run.id());
            self.datasets.on_run_ended(&run.record().owner, run.id(), &mut self.outbox);
            self.kinds.on_run_ended(run.kinds().len(), || self.runs.kinds_in_use());
            if let Some(deadline) = run.record().deadline {
                self.driving.timers.cancel(deadline, (run.id(), RunTimer::Timeout));
            }
        }
    }
}
