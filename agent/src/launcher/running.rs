//! One attempt that has been spawned: its processes, its output, and how it is coming to its end.

use std::io::{self, PipeReader, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use highwater_common::attempt::Outcome;
use highwater_common::link::AttemptResult;
use highwater_common::units::Bytes;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::chores::Found;
use super::meter::Meter;
use super::pace;
use super::spawn::Exit;
use super::trail::Footprint;
use super::verdict::{Evidence, Stop, judge};
use crate::account::{Account, acting_as};
use crate::jvm::Jvms;
use crate::logs::LogWriter;
use crate::proc;

/// Enough reads to empty the largest pipe that an ordinary user can make.
const MOST_FINAL_READS: usize = 32;

/// What a result needs besides the facts of the processes.
#[derive(Debug)]
pub struct Remains {
    pub log: LogWriter,
    pub found: Found,
    pub account: Option<Account>,
}

impl Remains {
    /// Call it once the outcome is final.
    pub fn complete(&self, result: &mut AttemptResult) {
        result.input_size = self.found.input_size();
        if result.outcome == Outcome::Succeeded {
            result.inputs = self.found.inputs.clone();
        }
        result.log_length = self.log.length();
        result.log_tail = (result.outcome != Outcome::Succeeded).then(|| self.log.tail()).flatten();
    }
}

#[derive(Clone, Copy, Debug)]
struct Exited {
    exit: Exit,
    at: Instant,
    peak: Option<Bytes>,
}

#[derive(Debug)]
pub struct Running {
    pub serial: u64,
    pub leader: Pid,
    pub started: Instant,
    pub meter: Meter,
    pub sample_at: Instant,
    pub output: Option<PipeReader>,
    /// The connection to an attached caller.
    pub caller: Option<UnixStream>,
    pub jvms: Option<Jvms>,
    pub footprint: Footprint,
    pub remains: Remains,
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
        leader: Pid,
        started: Instant,
        meter: Meter,
        footprint: Footprint,
        remains: Remains,
    ) -> Self {
        Self {
            serial,
            leader,
            started,
            meter,
            sample_at: started + pace::FIRST_SAMPLE,
            output: None,
            caller: None,
            jvms: None,
            footprint,
            remains,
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

    pub fn due_at(&self) -> Instant {
        match self.press_at {
            Some(press_at) if self.has_exited() => press_at,
            press_at => press_at.map_or(self.sample_at, |press_at| press_at.min(self.sample_at)),
        }
    }

    /// Reads once, so that a flood cannot starve the others, and says whether that brought anything.
    pub fn drain(&mut self, buffer: &mut [u8]) -> bool {
        match self.output.as_mut().map(|output| output.read(buffer)) {
            Some(Ok(count @ 1..)) => {
                self.remains.log.append(&buffer[..count]);
                return true;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.output = None,
        }
        false
    }

    /// It does not wait for the pipe's end, which a process outside the attempt might hold.
    pub fn drain_to_end(&mut self, buffer: &mut [u8]) {
        let _ = (0..MOST_FINAL_READS).all(|_| self.drain(buffer));
        self.output = None;
    }

    /// Says whether a JVM has just ended for want of heap.
    pub fn sample_jvms(&mut self, now: Instant) -> bool {
        let (need, leader) = (self.meter.need(), self.leader);
        let processes =
            || self.meter.cgroup().map_or_else(|| proc::family(leader), |cgroup| cgroup.processes());
        let Some(jvms) = &mut self.jvms else { return false };
        acting_as(self.remains.account.as_ref(), || jvms.sample(need, processes, now)).unwrap_or(false)
    }

    /// The alarm comes just before the kill is counted, so samples follow closely for a while.
    pub fn on_oom_alarm(&mut self, now: Instant) {
        self.meter.silence_alarm();
        (self.alarmed_at, self.sample_at) = (Some(now), now);
    }

    /// The first reason stands. A later one can only cut the grace short.
    pub fn stop(&mut self, stop: Stop, grace: Duration, now: Instant) {
        let grace = if stop == Stop::OutOfMemory { Duration::ZERO } else { grace };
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
        if self.stop.is_none() && self.meter.saw_oom_kill() {
            self.stop = Some(Stop::OutOfMemory);
        }
        self.exited = Some(Exited { exit, at: now, peak: self.meter.finish(exit, self.stop) });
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

    /// `cap` is its own at the end. Under a `shared` one, it may have died for a neighbour's use.
    pub fn result(&self, cap: Bytes, shared: bool) -> AttemptResult {
        let Some(Exited { exit, at, peak }) = self.exited else {
            return AttemptResult::unmeasured(Outcome::Lost, "has a leader that was never reaped");
        };
        let highest = self.meter.highest_mark().filter(|_| !shared).or(peak);
        let judged = judge(Evidence { status: exit.status, stop: self.stop, cap, peak, highest, shared });
        AttemptResult { duration: at - self.started, cpu_time: Some(exit.cpu_time), ..judged }
    }
}
