//! One step from its spawn until its last process is gone, and how it is stopped.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Cap, Launch};
use highwater_common::sizing::Habits;
use highwater_common::units::{Bytes, Cpus};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::brake::Brake;
use super::cpu_wait::CpuWait;
use super::guard::Guard;
use super::intervals;
use super::journal::CleanupEntry;
use super::meter::Meter;
use super::reap::Exit;
use super::shape::ShapeRecorder;
use super::spawn::LeaderPid;
use super::stragglers::{self, Killed, Observation, Targets, Wait};
use super::verdict::{Evidence, OwnLimit, Stop, judge};
use crate::attach::Files;
use crate::blocking::bounded::Poller;
use crate::cgroup::Parent;
use crate::jvm::{self, Jvms};
use crate::ledger::{Limits, StepId};
use crate::task_user::{TaskUser, acting_as};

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
    /// The step as if it were an attempt by itself.
    pub launch: Arc<Launch>,
    pub parent: Parent,
    pub leader: Arc<LeaderPid>,
    /// The job that spawns its leader has not returned, so the leader may not exist or may not have called `execve`.
    is_spawning: bool,
    /// How the leader ended, if it was reaped before that job returned.
    early_exit: Option<Exit>,
    pub started: Instant,
    pub meter: Meter,
    cpu_wait: CpuWait,
    pub brake: Brake,
    shape: ShapeRecorder,
    pub sample_at: Instant,
    /// The step's ends of the pipes to its neighbours. While the launcher holds them too, a neighbour cannot mistake
    /// the step's death for the end of the data, or fail first because of it.
    pub pipe_ends: Arc<Files>,
    pub jvms: Option<Jvms>,
    pub own_limit: OwnLimit,
    pub cleanup: CleanupEntry,
    /// When the kernel last said that it was about to kill.
    pub alarmed_at: Option<Instant>,
    stop: Option<Stop>,
    /// The end of the step's grace. From then on, every process of the step is killed.
    kill_from: Option<Instant>,
    enforce_at: Option<Instant>,
    /// Set while the leader has exited and the step's other processes are waited for.
    wait: Option<Wait>,
    straggler_poller: Poller,
    killed: Option<Killed>,
    exited: Option<Exited>,
}

impl Running {
    pub fn new(
        serial: u64,
        step: StepId,
        launch: Arc<Launch>,
        parent: Parent,
        leader: Arc<LeaderPid>,
        meter: Meter,
    ) -> Self {
        let started = Instant::now();
        Self {
            serial,
            brake: Brake::new(step, launch.scratch.is_some()),
            launch,
            parent,
            leader,
            is_spawning: true,
            early_exit: None,
            started,
            meter,
            cpu_wait: CpuWait::default(),
            shape: ShapeRecorder::default(),
            sample_at: started + intervals::FIRST_SAMPLE,
            pipe_ends: Arc::default(),
            jvms: None,
            own_limit: OwnLimit::new(Bytes::ZERO, None),
            cleanup: CleanupEntry::new(None, None, None),
            alarmed_at: None,
            stop: None,
            kill_from: None,
            enforce_at: None,
            wait: None,
            straggler_poller: Poller::default(),
            killed: None,
            exited: None,
        }
    }

    /// Returns the leader's exit if that came first. The caller then passes it to [`Self::on_leader_exit`].
    pub fn on_spawned(&mut self, started: Instant, cleanup: CleanupEntry) -> Option<Exit> {
        self.is_spawning = false;
        self.started = started;
        self.sample_at = started + intervals::FIRST_SAMPLE;
        self.cleanup = cleanup;
        if let Some(leader) = self.unreaped_leader() {
            self.meter.watch(leader);
        }
        self.early_exit.take()
    }

    /// Once a leader has been reaped, its pid may belong to another process.
    pub fn unreaped_leader(&self) -> Option<Pid> {
        self.leader.get().filter(|_| !self.is_reaped() && self.early_exit.is_none())
    }

    /// Returns true if the leader has exited, and no other process of the step is waited for.
    pub fn has_exited(&self) -> bool {
        self.exited.is_some()
    }

    pub fn has_stragglers(&self) -> bool {
        self.wait.is_some()
    }

    /// Returns true if the leader has been reaped, after which its pid may belong to another process.
    pub fn is_reaped(&self) -> bool {
        self.has_exited() || self.has_stragglers()
    }

    /// Returns true if the step has been killed for its memory, which is then as good as free.
    pub fn is_out_of_memory(&self) -> bool {
        self.stop == Some(Stop::OutOfMemory)
    }

    pub fn stopped_for(&self) -> Option<Stop> {
        self.stop
    }

    pub fn due_at(&self) -> Instant {
        match self.enforce_at {
            Some(enforce_at) if self.has_exited() => enforce_at,
            enforce_at => enforce_at.into_iter().chain(self.look_at()).fold(self.sample_at, Instant::min),
        }
    }

    /// Returns when to look at the processes that the leader left. They are not idle while they are paused.
    fn look_at(&self) -> Option<Instant> {
        self.wait.as_ref().map(|wait| wait.look_at).filter(|_| self.brake.paused_at().is_none())
    }

    /// Returns the time for which the step has run, without its pauses.
    pub fn work(&self, now: Instant) -> Duration {
        (now - self.started).saturating_sub(self.brake.paused_for(now))
    }

    pub fn set_limits(&mut self, limits: Limits, guard: Option<&Guard>) {
        if let Some((guard, cgroup)) = guard.zip(self.meter.cgroup()) {
            self.brake.set_limits(limits, guard, cgroup);
        }
    }

    /// Takes a sample, and returns the need. `steps` is the number on the node.
    pub fn sample(&mut self, cap: Bytes, steps: usize, guard: Option<&Guard>, now: Instant) -> Bytes {
        let need = self.meter.sample(cap, steps, now);
        let (charge, held) = (self.meter.sampled_charge(), self.meter.held());
        if let Some((guard, cgroup)) = guard.zip(self.meter.cgroup()) {
            self.brake.on_sample(charge, held, guard, cgroup);
        }
        self.shape.add(self.work(now), need, self.meter.latest_spike());
        need
    }

    /// Returns the need if a sample can be skipped, because the step's memory has not changed since the last.
    pub fn skip_sample_if_steady(&mut self, cap: Bytes, now: Instant) -> Option<Bytes> {
        let need = self.meter.skip_if_steady(cap).then(|| self.meter.need())?;
        self.shape.add(self.work(now), need, Bytes::ZERO);
        Some(need)
    }

    pub fn pause(&mut self, guard: &Guard, now: Instant) {
        if !self.is_spawning
            && let Some(cgroup) = self.meter.cgroup()
        {
            self.brake.pause(guard, cgroup, now);
        }
    }

    pub fn go_on(&mut self, now: Instant) {
        let Some(cgroup) = self.meter.cgroup() else { return };
        let paused = self.brake.release(cgroup, now);
        if let Some(wait) = &mut self.wait {
            wait.leave_out(paused, now);
        }
    }

    /// Has a kill for memory count as another kind of stop.
    pub fn put_kill_down_to(&mut self, stop: Stop) {
        if self.is_out_of_memory() {
            self.stop = Some(stop);
        }
    }

    /// `steps` is the number of steps on the node, and `node` is its cpus.
    pub fn sample_cpu_wait(&mut self, steps: usize, node: Cpus, now: Instant) {
        self.cpu_wait.sample(now - self.started, steps, node, || self.meter.processes());
    }

    /// Samples the step's JVMs and looks for Node. Returns true if a JVM has just ended because its heap ran out.
    pub fn sample_programs(&mut self, run_as: Option<&TaskUser>, now: Instant) -> bool {
        let (need, processes) = (self.meter.need(), || self.meter.processes());
        self.own_limit.note_need(need, processes);
        let Some(jvms) = &mut self.jvms else { return false };
        jvms.sample(need, processes, run_as, now)
    }

    /// Adds to the result what the step's JVMs, its page cache and the end of its log say about its memory.
    pub fn interpret(
        &mut self,
        result: &mut AttemptResult,
        run_as: Option<&TaskUser>,
        log: impl FnOnce() -> String,
    ) {
        result.memory_evidence.habits = Habits { jvms_at_once: None, ..self.launch.sizing.habits };
        let jvms = self.jvms.take().filter(|_| result.peak.is_none_or(|peak| peak >= jvm::SMALLEST));
        let log = if jvms.is_some() || result.outcome == Outcome::Failed { log() } else { String::new() };
        if let Some(jvms) = jvms {
            let complete = || jvms.complete(result, &self.launch, &log, Instant::now());
            if let Ok(Some(reason)) = acting_as(run_as, complete) {
                self.own_limit.declare(result, reason);
            }
        }
        if result.outcome == Outcome::Failed && self.stop.is_none() {
            self.own_limit.judge(result, &self.launch.sizing.oom_exit_codes, &log);
        }
        self.meter.add_cache_to(result);
        // A JVM's memory follows the heap that it is given, and not its work.
        result.shape.take_if(|_| result.jvm.is_some());
    }

    /// The alarm comes just before the kill is counted, so samples follow closely for a while.
    pub fn on_oom_alarm(&mut self, now: Instant) {
        self.meter.silence_alarm();
        self.alarmed_at = Some(now);
        self.sample_at = now;
    }

    /// The first reason to stop is the one that is reported. A later call can only shorten the grace.
    pub fn stop(&mut self, stop: Stop, grace: Duration, now: Instant) {
        // A leader that is still being spawned has nothing to save, and may have its signals blocked.
        let is_at_once = self.is_spawning || matches!(stop, Stop::OutOfMemory | Stop::ScratchFull(_));
        let grace = if is_at_once { Duration::ZERO } else { grace };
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
        self.enforce_at = Some(self.enforce_at.map_or(kill_from, |earlier| earlier.min(kill_from)));
    }

    /// Kills the step's processes if its grace is over. Returns true if the leader has been reaped, and it is time to
    /// check on the other processes.
    pub fn enforce_stop(&mut self, now: Instant) -> bool {
        let is_look_due = self.look_at().is_some_and(|at| at <= now);
        let Some(due) = self.enforce_at.filter(|due| *due <= now) else { return is_look_due };
        if !self.has_exited() {
            self.meter.signal(Signal::SIGKILL);
            if let Some(leader) = self.unreaped_leader().filter(|_| self.is_spawning) {
                // The meter does not know of the leader yet.
                _ = kill(leader, Signal::SIGKILL);
            }
            self.enforce_at = Some(now + intervals::recheck(now - self.kill_from.unwrap_or(due)));
        }
        self.is_reaped()
    }

    pub fn on_leader_exit(&mut self, exit: Exit, now: Instant) {
        if self.is_spawning {
            self.early_exit = Some(exit);
        } else if self.meter.on_leader_exit() || self.stop.is_some() {
            self.on_exit(exit, now);
        } else {
            self.wait = Some(Wait::new(exit, now));
        }
    }

    /// Ends the wait for the processes that the leader left, if they are gone or are not worth waiting for.
    pub fn watch_stragglers(&mut self, workdir: PathBuf, run_as: Option<TaskUser>, now: Instant) {
        let Some(mut wait) = self.wait.take() else { return };
        let processes = if self.stop.is_none() { self.meter.processes() } else { Vec::new() };
        if processes.is_empty() {
            return self.on_exit(wait.exit, now);
        }
        if wait.look_at <= now && self.brake.paused_at().is_none() {
            let (launch, pipe, pids) = (self.launch.clone(), self.pipe_to_next_step(), processes.clone());
            let look = move || stragglers::look(&pids, &Targets::new(&workdir, &launch, pipe));
            let observation =
                self.straggler_poller.call(move || acting_as(run_as.as_ref(), look).unwrap_or_default());
            let observation = observation.unwrap_or(Observation::STUCK);
            if !wait.continues(&observation, self.launch.grace, now) {
                self.killed = Killed::new(&processes, observation.reason);
                return self.on_exit(wait.exit, now);
            }
        }
        self.wait = Some(wait);
    }

    /// Returns the pipe's inode.
    fn pipe_to_next_step(&self) -> Option<u64> {
        let (_, pipe) = self.pipe_ends.iter().find(|(number, _)| *number == libc::STDOUT_FILENO)?;
        Some(nix::sys::stat::fstat(pipe).ok()?.st_ino)
    }

    fn on_exit(&mut self, exit: Exit, now: Instant) {
        let saw_oom_kill =
            matches!(self.stop, None | Some(Stop::WithPipe | Stop::OutOfMemory)) && self.meter.saw_oom_kill();
        if saw_oom_kill {
            self.stop = Some(Stop::OutOfMemory);
        }
        self.exited = Some(Exited { exit, at: now, peak: self.meter.finish(exit, self.stop), saw_oom_kill });
        self.kill_from.get_or_insert(now);
        self.enforce_at = Some(now);
    }

    /// Call it after the leader's exit. Returns true if no process is left, and otherwise kills them if their grace
    /// is over.
    pub fn kill_remaining(&mut self, now: Instant) -> bool {
        if self.meter.is_empty() {
            return true;
        }
        let kill_from = self.kill_from.unwrap_or(now);
        if kill_from <= now {
            self.meter.signal(Signal::SIGKILL);
        }
        let next = now + intervals::recheck(now - self.exited.map_or(now, |exited| exited.at));
        self.enforce_at = Some(if kill_from > now { next.min(kill_from) } else { next });
        false
    }

    /// `cap` is the step's cap at its end. `was_shared` is true if other attempts used its scratch while it ran.
    pub fn result(&self, cap: Bytes, was_shared: bool) -> AttemptResult {
        let Some(Exited { exit, at, peak, saw_oom_kill }) = self.exited else {
            return AttemptResult::unmeasured(Outcome::Lost, "has a leader that was never reaped");
        };
        let (shared, crowded) = (matches!(self.launch.cap, Cap::Shared { .. }), was_shared && saw_oom_kill);
        let highest = self.meter.highest_mark().filter(|_| !shared && self.launch.scratch.is_none()).or(peak);
        let mut judged =
            judge(Evidence { status: exit.status, stop: self.stop, cap, peak, highest, shared, crowded });
        if let Some(killed) = &self.killed {
            judged.notices.push(killed.notice());
            if let Some(failure_reason) =
                killed.failure_reason().filter(|_| judged.outcome == Outcome::Succeeded)
            {
                judged.outcome = Outcome::Failed;
                judged.reason = Some(failure_reason);
            }
        }
        let (cpu_time, cpu_wait) = self.cpu_wait.finish(exit.cpu_time, at - self.started);
        let duration = at - self.started;
        AttemptResult {
            duration,
            paused: duration - self.work(at),
            cpu_time: Some(cpu_time),
            cpu_wait,
            shape: peak.and_then(|peak| self.shape.finish(self.work(at), peak)),
            ..judged
        }
    }
}
