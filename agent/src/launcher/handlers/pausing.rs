//! Carries out the ledger's decisions to pause an attempt, to let it go on, and to have it give way.

use std::time::{Duration, Instant};

use highwater_common::ids::AttemptId;

use crate::launcher::guard::Alert;
use crate::launcher::state::Launcher;
use crate::launcher::verdict::Stop;
use crate::launcher::{intervals, steps};
use crate::ledger::{Decision, StepId, WhyGiveWay};
use crate::protocol::Event;

/// A paused step that has not stopped after this long is inside a long system call.
const SLOW_STOP: Duration = Duration::from_millis(5);

impl Launcher {
    /// Returns a time as the ledger counts it.
    pub fn ledger_time(&self, now: Instant) -> Duration {
        now - self.monitor.origin
    }

    pub fn settle(&mut self, now: Instant) {
        let time = self.ledger_time(now);
        let (ledger, mut caps) = self.ledger_and_caps();
        for decision in ledger.settle(time, &mut caps) {
            match decision {
                Decision::Pause(attempt) => self.pause(attempt, now),
                Decision::GoOn(attempt) => self.go_on(attempt, now),
                Decision::GiveWay(attempt, why) => self.give_way(attempt, why),
            }
        }
    }

    /// The guard has stopped a step. It goes on at once if the ledger can raise its cap.
    pub fn on_alert(&mut self, Alert { step, held }: Alert) {
        let now = Instant::now();
        let Some(running) = self.running.get_mut(&step) else { return };
        if !running.has_exited() {
            running.meter.expect_held(held);
            self.sample(step, now);
            self.settle(now);
        }
        if !self.ledger.is_paused(step.attempt)
            && let Some(running) = self.running.get_mut(&step)
        {
            running.go_on(now);
        }
    }

    /// Call it when an attempt is being stopped, is to take its last checkpoint, or has no process left.
    pub fn stop_pausing(&mut self, attempt: AttemptId) {
        let (ledger, mut caps) = self.ledger_and_caps();
        ledger.note_ending(attempt, &mut caps);
    }

    /// Pauses a step whose attempt is paused. A step that is being spawned is left until it runs its program.
    pub fn pause_step(&mut self, step: StepId, now: Instant) {
        if let (Some(running), Some(guard)) = (self.running.get_mut(&step), &self.guard)
            && self.ledger.is_paused(step.attempt)
        {
            running.pause(guard, now);
        }
    }

    /// While attempts are paused, looks for the memory that could let them go on: the guard bands of those that have
    /// come to a stop, and what the others have freed.
    pub fn watch_pauses(&mut self, now: Instant) {
        if self.monitor.pause_check_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        for step in self.ledger.stopping() {
            self.check_stop(step, now);
        }
        self.look_for_freed_memory(now);
        if let Some(since) = self.ledger.latest_pause() {
            let paused = self.ledger_time(now).saturating_sub(since);
            self.monitor.pause_check_at =
                Some(now + intervals::pause_check_interval(paused, self.running.len()));
        }
    }

    /// Returns what ended a step that the kernel has killed, if that was not its own need.
    pub fn stop_behind_kill(&self, attempt: AttemptId) -> Option<Stop> {
        let accepted = self.accepted.get(&attempt)?;
        // A paused attempt has no room to spare when it is woken for its last checkpoint.
        let suspension = accepted.suspended_while_paused;
        suspension.or_else(|| self.ledger.gives_way_if_killed(attempt).map(Stop::GaveWay))
    }

    fn check_stop(&mut self, step: StepId, now: Instant) {
        let Some(running) = self.running.get_mut(&step).filter(|running| !running.has_exited()) else {
            return;
        };
        let (Some(since), Some(cgroup)) = (running.brake.paused_at(), running.meter.cgroup()) else { return };
        let is_still = cgroup.is_still();
        if !is_still && now - since >= SLOW_STOP {
            running.brake.slow_down(cgroup);
        }
        self.sample(step, now);
        if let Some(running) = self.running.get(&step).filter(|running| running.stopped_for().is_none())
            && is_still
        {
            let into_band = running.brake.limits().pause_at.map(|level| running.meter.held() - level);
            let name = &running.launch.task_name;
            if let Some(into_band) = into_band {
                self.peer.send(&Event::Detail(format!(
                    "{name} stopped {} bytes into its guard band",
                    into_band.0
                )));
            }
            self.ledger.note_still(step);
        }
    }

    fn pause(&mut self, attempt: AttemptId, now: Instant) {
        let Some(accepted) = self.accepted.get_mut(&attempt) else { return };
        accepted.paused_at = Some(now);
        for step in steps::ids(&accepted.launch) {
            self.pause_step(step, now);
        }
        let soon = now + intervals::pause_check_interval(Duration::ZERO, self.running.len());
        self.monitor.pause_check_at = Some(self.monitor.pause_check_at.map_or(soon, |at| at.min(soon)));
    }

    fn go_on(&mut self, attempt: AttemptId, now: Instant) {
        let Some(accepted) = self.accepted.get_mut(&attempt) else { return };
        accepted.end_pause(now);
        for step in steps::ids(&accepted.launch) {
            if let Some(running) = self.running.get_mut(&step) {
                running.go_on(now);
            }
        }
        self.schedule_growth_check(now);
    }

    fn give_way(&mut self, attempt: AttemptId, why: WhyGiveWay) {
        self.suspend(attempt, Stop::GaveWay(why));
        self.enforce_stops(Instant::now());
    }
}
