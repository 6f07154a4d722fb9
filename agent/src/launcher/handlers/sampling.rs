//! Samples the steps that are running, and tells the ledger what they use.

use std::time::Instant;

use highwater_common::units::Bytes;

use crate::cgroup::Tree;
use crate::jvm::Jvms;
use crate::launcher::event_source::Source;
use crate::launcher::intervals;
use crate::launcher::state::Launcher;
use crate::launcher::verdict::Stop;
use crate::ledger::{Entry, Pressure, StepId};

/// Smaller changes of the node's charge are ignored.
const NOTABLE: Bytes = Bytes::mib(1);

impl Launcher {
    pub fn watch_memory(&mut self, now: Instant) {
        let due =
            self.running.iter().filter(|(_, running)| running.sample_at <= now && !running.has_exited());
        let due: Vec<StepId> = due.map(|(step, _)| *step).collect();
        if !due.is_empty() {
            let cost = self.running.values().map(|running| running.meter.cost()).sum();
            for step in due {
                self.take_due_sample(step, cost, now);
            }
            self.schedule_growth_check(now);
        }
        if self.monitor.growth_check_at.take_if(|at| *at <= now).is_some() {
            let samples = self.check_growth(now);
            self.schedule_growth_check_after(samples, now);
        }
    }

    /// Returns true if only samples hold the step to its cap. That includes the user of a scratch, whose cgroup's
    /// limit has the scratch's size added.
    fn is_watched(&self, step: StepId) -> bool {
        self.tree.is_none() || self.running.get(&step).is_some_and(|running| running.launch.scratch.is_some())
    }

    fn take_due_sample(&mut self, step: StepId, cost: usize, now: Instant) {
        let (is_watched, steps) = (self.is_watched(step), self.running.len());
        let (Some(running), Some(entry)) = (self.running.get_mut(&step), self.ledger.entry(step)) else {
            return;
        };
        if let Some(alarm) = running.meter.arm() {
            // Without the alarm, a kill is still found at the next sample.
            let _ = Source::OomAlarm(running.serial).watch(&self.epoll, alarm);
        }
        running.sample_cpu_wait(steps, self.settings.cpus, now);
        let alarm_age = running.alarmed_at.map(|at| now - at);
        let watched_headroom = is_watched.then(|| entry.headroom());
        let interval = intervals::sample_interval(now - running.started, cost, watched_headroom, alarm_age);
        let has_jvm = running.jvms.as_ref().is_some_and(Jvms::any_running);
        let interval = if has_jvm { interval.min(intervals::jvm_interval(cost)) } else { interval };
        running.sample_at = self.monitor.origin + intervals::align(now - self.monitor.origin, interval);
        if has_jvm && entry.may_shrink() {
            // A JVM's heap is sized for the likely peak, and is guaranteed in full.
            let (ledger, mut caps) = self.ledger_and_caps();
            ledger.guarantee_likely_peak(step, &mut caps);
        }
        let (Some(running), Some(entry)) = (self.running.get_mut(&step), self.ledger.entry(step)) else {
            return;
        };
        if alarm_age.is_none()
            && let Some(need) = running.skip_sample_if_steady(entry.cap, now)
        {
            self.observe(step, need);
        } else {
            self.sample(step, now);
        }
        let run_as = self.accepted.get(&step.attempt).and_then(|it| it.started.as_ref()?.run_as.as_ref());
        // End the whole step if a JVM's heap ran out, as after a kill by the kernel. Its script may otherwise wait
        // for it, or go on without it.
        if self.running.get_mut(&step).is_some_and(|running| running.sample_programs(run_as, now)) {
            self.stop_step(step, Stop::OutOfMemory);
        }
    }

    pub fn sample(&mut self, step: StepId, now: Instant) {
        let steps = self.running.len();
        let (Some(running), Some(entry)) = (self.running.get_mut(&step), self.ledger.entry(step)) else {
            return;
        };
        if running.meter.saw_oom_kill() {
            return self.stop_step(step, Stop::OutOfMemory);
        }
        let need = running.sample(entry.cap, steps, self.guard.as_ref(), now);
        self.ledger
            .note_pressure(step, Pressure { speed: running.brake.speed(), ..running.meter.pressure() });
        self.monitor.may_hide_growth = true;
        self.observe(step, need);
        if self.is_watched(step)
            && let Some(overrunner) = self.overrunner(step)
        {
            self.stop_step(overrunner, Stop::OutOfMemory);
        }
    }

    fn observe(&mut self, step: StepId, need: Bytes) {
        let (ledger, mut caps) = self.ledger_and_caps();
        ledger.observe(step, need, &mut caps);
    }

    /// Returns the step to kill after this step's sample: the step itself, or the largest of a shared group that is
    /// over its cap.
    fn overrunner(&self, sampled: StepId) -> Option<StepId> {
        let entry = self.ledger.entry(sampled)?;
        if entry.used > entry.cap {
            return Some(sampled);
        }
        let cap = self.ledger.group_cap(entry.group).filter(|_| entry.group.shared)?;
        let alive = |other: &&Entry| {
            let step = other.holder.step().filter(|_| other.group == entry.group);
            let running = step.and_then(|step| self.running.get(&step));
            running.is_some_and(|running| !running.is_out_of_memory() && !running.has_exited())
        };
        let members = || self.ledger.entries().iter().filter(alive);
        let over = members().map(|member| member.used).sum::<Bytes>() > cap;
        members().max_by_key(|member| member.used).filter(|_| over)?.holder.step()
    }

    /// Samples the growing borrowers ahead of their turn, and returns how many there were. On a quiet node this is
    /// one read, however many attempts the node has.
    fn check_growth(&mut self, now: Instant) -> usize {
        let Some(charge) = self.tree.as_ref().and_then(Tree::charge) else { return 0 };
        if !self.monitor.may_hide_growth && charge.0.abs_diff(self.monitor.checked_charge.0) < NOTABLE.0 {
            return 0;
        }
        self.monitor.checked_charge = charge;
        self.monitor.may_hide_growth = false;
        let may_change = |entry: &&Entry| entry.borrows() || entry.may_shrink();
        let growing = self.ledger.entries().iter().filter(may_change).filter_map(|entry| {
            let rise = Bytes(entry.headroom().0 / 16).min(entry.committed - entry.used).max(NOTABLE);
            let step = entry.holder.step()?;
            let running = self.running.get_mut(&step).filter(|running| !running.has_exited())?;
            let has_changed = running.meter.may_have_grown(rise, entry.cap)
                || (entry.may_shrink() && running.meter.has_shrunk(NOTABLE));
            (has_changed && running.brake.paused_at().is_none()).then_some(step)
        });
        let growing: Vec<StepId> = growing.collect();
        for step in &growing {
            self.sample(*step, now);
        }
        growing.len()
    }

    /// Samples the steps that may have freed memory, and has the ledger look again at what it keeps for the others.
    pub fn look_for_freed_memory(&mut self, now: Instant) {
        let entries = self.ledger.entries().iter().filter(|entry| entry.may_shrink());
        for step in entries.filter_map(|entry| entry.holder.step()).collect::<Vec<_>>() {
            let Some(running) = self.running.get_mut(&step).filter(|running| !running.has_exited()) else {
                continue;
            };
            if running.meter.has_shrunk(NOTABLE) {
                self.sample(step, now);
            } else if running.brake.paused_at().is_none() {
                self.ledger.end_grant_if_due(step);
            }
        }
    }

    pub fn schedule_growth_check(&mut self, now: Instant) {
        self.schedule_growth_check_after(0, now);
    }

    /// The watchdog needs no growth checks, because it lends before it kills.
    fn schedule_growth_check_after(&mut self, samples: usize, now: Instant) {
        let headroom = self.tree.as_ref().and_then(|_| self.ledger.least_headroom());
        let for_growth =
            headroom.map(|room| intervals::growth_check_interval(room, self.running.len(), samples));
        let for_falls = self.ledger.entries().iter().any(Entry::may_shrink).then_some(intervals::FALL_CHECK);
        if let Some(interval) = for_growth.into_iter().chain(for_falls).min() {
            let at = now + interval;
            self.monitor.growth_check_at =
                Some(self.monitor.growth_check_at.map_or(at, |earlier| earlier.min(at)));
        }
    }
}
