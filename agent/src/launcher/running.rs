//! One step that has been spawned: its processes, and how it is coming to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Cap, Launch};
use highwater_common::sizing::Habits;
use highwater_common::units::Bytes;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::meter::Meter;
use super::pace;
use super::reap::Exit;
use super::trail::Footprint;
use super::verdict::{Evidence, OwnLimit, Stop, judge};
use crate::account::{Account, acting_as};
use crate::attach::Files;
use crate::cgroup::Parent;
use crate::jvm::{self, Jvms};
use crate::proc;

#[derive(Clone, Copy, Debug)]
struct Exited {
    exit: Exit,
    at: Instant,
    peak: Option<Bytes>,
    saw_oom_kill: bool,
}

#[derive(Debug)]
pub struct Running {
    pub serial: u64,
    /// As if it were an attempt by itself.
    pub launch: Arc<Launch>,
    pub parent: Parent,
    pub leader: Pid,
    pub started: Instant,
    pub meter: Meter,
    pub sample_at: Instant,
    /// Its ends of the pipes to its neighbours. While the launcher has them too, neither neighbour can take
    /// its death for the end of the data, or fail for it first.
    pub joints: Files,
    pub jvms: Option<Jvms>,
    pub own_limit: OwnLimit,
    pub footprint: Footprint,
    /// When the kernel last said that it was about to kill.
    pub alarmed_at: Option<Instant>,
    stop: Option<Stop>,
    /// The end of its grace. From then on, whatever is found of it is killed.
    kill_from: Option<Instant>,
    press_at: Option<Instant>,
    exited: Option<Exited>,
}

impl Running {
    pub fn new(
        serial: u64,
        launch: Arc<Launch>,
        parent: Parent,
        leader: Pid,
        started: Instant,
        meter: Meter,
        footprint: Footprint,
    ) -> Self {
        Self {
            serial,
            launch,
            parent,
            leader,
            started,
            meter,
            sample_at: started + pace::FIRST_SAMPLE,
            joints: Vec::new(),
            jvms: None,
            own_limit: OwnLimit::new(Bytes::ZERO, None),
            footprint,
            alarmed_at: None,
            stop: None,
            kill_from: None,
            press_at: None,
            exited: None,
        }
    }

    pub fn has_exited(&self) -> bool {
        self.exited.is_some()
    }

    /// Whether it has been killed for its memory, which is then as good as free.
    pub fn is_out_of_memory(&self) -> bool {
        self.stop == Some(Stop::OutOfMemory)
    }

    pub fn stopped_for(&self) -> Option<Stop> {
        self.stop
    }

    pub fn due_at(&self) -> Instant {
        match self.press_at {
            Some(press_at) if self.has_exited() => press_at,
            press_at => press_at.map_or(self.sample_at, |press_at| press_at.min(self.sample_at)),
        }
    }

    /// Says whether a JVM has just ended for want of heap.
    pub fn sample_programs(&mut self, account: Option<&Account>, now: Instant) -> bool {
        let (need, leader) = (self.meter.need(), self.leader);
        let mut processes =
            || self.meter.cgroup().map_or_else(|| proc::family(leader), |cgroup| cgroup.processes());
        self.own_limit.note_need(need, &mut processes);
        let Some(jvms) = &mut self.jvms else { return false };
        acting_as(account, || jvms.sample(need, processes, now)).unwrap_or(false)
    }

    /// Adds to its result what its JVMs, its cache and the end of its log say of its memory.
    pub fn interpret(
        &mut self,
        result: &mut AttemptResult,
        account: Option<&Account>,
        log: impl FnOnce() -> String,
    ) {
        result.signs.habits = Habits { jvms_at_once: None, ..self.launch.sizing.habits };
        let jvms = self.jvms.take().filter(|_| result.peak.is_none_or(|peak| peak >= jvm::SMALLEST));
        let log = if jvms.is_some() || result.outcome == Outcome::Failed { log() } else { String::new() };
        if let Some(jvms) = jvms {
            let complete = || jvms.complete(result, &self.launch, &log, Instant::now());
            if let Ok(Some(reason)) = acting_as(account, complete) {
                self.own_limit.declare(result, reason);
            }
        }
        if result.outcome == Outcome::Failed && self.stop.is_none() {
            self.own_limit.judge(result, &self.launch.sizing.oom_exit_codes, &log);
        }
        self.meter.add_cache_to(result);
    }

    /// The alarm comes just before the kill is counted, so samples follow closely for a while.
    pub fn on_oom_alarm(&mut self, now: Instant) {
        self.meter.silence_alarm();
        (self.alarmed_at, self.sample_at) = (Some(now), now);
    }

    /// The first reason stands. A later one can only cut the grace short.
    pub fn stop(&mut self, stop: Stop, grace: Duration, now: Instant) {
        let grace =
            if matches!(stop, Stop::OutOfMemory | Stop::ScratchFull(_)) { Duration::ZERO } else { grace };
        // A full scratch may be found only after the exit, or the kernel's kill, that it led to.
        if matches!(stop, Stop::ScratchFull(_)) && matches!(self.stop, None | Some(Stop::OutOfMemory)) {
            self.stop = Some(stop);
        }
        if self.stop.is_none() && !self.has_exited() {
            self.stop = Some(stop);
            if !grace.is_zero() {
                self.meter.signal(Signal::SIGTERM);
                // A stopped process cannot act on TERM.
                self.meter.signal(Signal::SIGCONT);
            }
        }
        let kill_from = self.kill_from.map_or(now + grace, |earlier| earlier.min(now + grace));
        self.kill_from = Some(kill_from);
        self.press_at = Some(self.press_at.map_or(kill_from, |earlier| earlier.min(kill_from)));
    }

    /// Kills it if that is due. Says whether it is time to call [`Self::clear`] instead.
    pub fn press(&mut self, now: Instant) -> bool {
        let Some(due) = self.press_at.filter(|due| *due <= now) else { return false };
        if !self.has_exited() {
            self.meter.signal(Signal::SIGKILL);
            self.press_at = Some(now + pace::recheck(now - self.kill_from.unwrap_or(due)));
        }
        self.has_exited()
    }

    pub fn on_exit(&mut self, exit: Exit, now: Instant) {
        let saw_oom_kill =
            matches!(self.stop, None | Some(Stop::WithPipe | Stop::OutOfMemory)) && self.meter.saw_oom_kill();
        if saw_oom_kill {
            self.stop = Some(Stop::OutOfMemory);
        }
        self.exited = Some(Exited { exit, at: now, peak: self.meter.finish(exit, self.stop), saw_oom_kill });
        self.kill_from.get_or_insert(now);
        self.press_at = Some(now);
    }

    /// After the leader's exit: says whether no process is left, and kills any whose grace is over.
    pub fn clear(&mut self, now: Instant) -> bool {
        if self.meter.is_empty() {
            return true;
        }
        let kill_from = self.kill_from.unwrap_or(now);
        if kill_from <= now {
            self.meter.signal(Signal::SIGKILL);
        }
        let next = now + pace::recheck(now - self.exited.map_or(now, |exited| exited.at));
        self.press_at = Some(if kill_from > now { next.min(kill_from) } else { next });
        false
    }

    /// `cap` is its own at the end. `had_company`: others used its scratch while it ran.
    pub fn result(&self, cap: Bytes, had_company: bool) -> AttemptResult {
        let Some(Exited { exit, at, peak, saw_oom_kill }) = self.exited else {
            return AttemptResult::unmeasured(Outcome::Lost, "has a leader that was never reaped");
        };
        let (shared, crowded) = (matches!(self.launch.cap, Cap::Shared { .. }), had_company && saw_oom_kill);
        let highest = self.meter.highest_mark().filter(|_| !shared && self.launch.scratch.is_none()).or(peak);
        let judged =
            judge(Evidence { status: exit.status, stop: self.stop, cap, peak, highest, shared, crowded });
        AttemptResult { duration: at - self.started, cpu_time: Some(exit.cpu_time), ..judged }
    }
}
