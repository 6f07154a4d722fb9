//! Waits for the agent, signals, output, workers and timers, and passes each event to its handler. Between events it
//! runs the brief jobs, under a supervisor that moves the loop to another thread if a job hangs.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use highwater_common::attempt::Enforcement;
use highwater_common::ids::AttemptId;
use highwater_common::link::{REVISION, Usage};
use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::Signal;

use super::event_source::Source;
use super::peer::{Message, Peer};
use super::started::Started;
use super::state::{Accepted, Launcher, Shutdown};
use super::steps;
use super::verdict::Stop;
use super::workers::Done;
use crate::blocking::pool;
use crate::blocking::supervisor::{self, Supervisor};
use crate::cgroup::{Tree, Version};
use crate::jvm::Jvms;
use crate::protocol::{Command, Event, Greeting, Settings, Snapshot};

const HOUSEKEEPING_BUSY: Duration = Duration::from_millis(500);
const LOG_SWEEP: Duration = Duration::from_secs(3600);
pub const HOUSEKEEPING_IDLE: Duration = Duration::from_secs(1);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(14);
/// How long a launcher that has nothing but a scratch waits for an agent.
const SCRATCH_WAIT: Duration = Duration::from_secs(600);

fn find_started(
    accepted: &mut HashMap<AttemptId, Accepted>,
    serial: u64,
) -> Option<(AttemptId, &mut Started)> {
    accepted.iter_mut().find_map(|(attempt, accepted)| {
        Some((*attempt, accepted.started.as_mut().filter(|started| started.serial == serial)?))
    })
}

/// Runs the loop until the launcher may exit.
pub fn run(mut launcher: Launcher) -> io::Result<Box<Launcher>> {
    Source::Signals.watch(&launcher.epoll, &launcher.signals)?;
    Source::Listener.watch(&launcher.epoll, &launcher.listener)?;
    Source::Agent.watch(&launcher.epoll, &launcher.peer.stream)?;
    Source::Workers.watch(&launcher.epoll, launcher.workers.ready())?;
    launcher.welcome();
    Ok(supervisor::run(Box::new(launcher), run_on_this_thread)??)
}

type Finished = nix::Result<Box<Launcher>>;

/// Returns `None` if a job blocked this thread, so that the loop has moved to another.
fn run_on_this_thread(
    mut launcher: Box<Launcher>,
    supervisor: &Supervisor<Box<Launcher>, Finished>,
) -> Option<Finished> {
    let reporter = launcher.workers.reporter();
    loop {
        if let Some(job) = launcher.workers.take_brief_job() {
            // Results that are ready must not wait for the job.
            launcher.flush();
            if supervisor.has_blocked_call() {
                launcher.workers.run(job);
                continue;
            }
            let (returned, done) = supervisor.call(launcher, job);
            let Some(returned) = returned else {
                reporter.report(done);
                return None;
            };
            launcher = returned;
            launcher.on_job_done(done);
            continue;
        }
        launcher.on_time(Instant::now());
        launcher.report_changes();
        if launcher.workers.has_brief_job() {
            continue;
        }
        launcher.flush();
        if launcher.is_done() && launcher.hand_over() {
            return Some(Ok(launcher));
        }
        if let Err(error) = launcher.wait_for_events() {
            return Some(Err(error));
        }
    }
}

impl Launcher {
    fn wait_for_events(&mut self) -> nix::Result<()> {
        let wait = self.next_timer().saturating_duration_since(Instant::now());
        let wait = EpollTimeout::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(EpollTimeout::MAX);
        let mut ready = [EpollEvent::empty(); 64];
        let count = match self.epoll.wait(&mut ready, wait) {
            // SIGSTOP and SIGCONT interrupt the wait even though no signal has a handler.
            Err(Errno::EINTR) => 0,
            count => count?,
        };
        for event in &ready[..count] {
            self.on_ready(Source::from_token(event.data()));
        }
        Ok(())
    }

    fn on_job_done(&mut self, done: Done) {
        match done {
            Done::Provided(preparation, provided) => self.on_provided(*preparation, *provided),
            Done::Prepared(launch, prepared, log_copy) => self.on_prepared(launch, *prepared, log_copy),
            Done::LogWritten(serial) => self.on_log_written(serial),
            Done::Spawned(step, spawned, cleanup) => self.on_spawned(step, spawned, *cleanup),
            Done::Finalized { attempt, result, spare } => self.on_finalized(attempt, *result, spare),
            Done::Replaced(folder, attempts) => self.on_replaced(&folder, attempts),
            Done::Alert(alert) => self.on_alert(alert),
            Done::Continue(job) => self.workers.run(job),
        }
    }

    fn is_done(&self) -> bool {
        let unwanted = self.peer.is_gone() || self.shutdown.is_some_and(|shutdown| shutdown.without_agent);
        let overdue = self.shutdown.is_some_and(|shutdown| shutdown.deadline <= Instant::now());
        let keeps_scratch = !self.scratches.is_empty() && self.shutdown.is_none();
        unwanted && ((self.accepted.is_empty() && !keeps_scratch) || overdue)
    }

    fn next_timer(&self) -> Instant {
        let timeouts = self.accepted.values().filter_map(Accepted::timeout_due_at);
        let attempts = self.running.values().map(|running| running.due_at());
        let watches =
            self.scratches.values().filter_map(|it| it.measure_at).chain(self.monitor.growth_check_at);
        let checkpoints = self.accepted.values().filter_map(Accepted::checkpoint_due_at);
        let settle_at = self.ledger.next_settle().and_then(|time| self.monitor.origin.checked_add(time));
        let pauses = settle_at.into_iter().chain(self.monitor.pause_check_at);
        let all = timeouts.chain(attempts).chain(watches).chain(checkpoints).chain(pauses);
        all.fold(self.housekeeping_at, Instant::min)
    }

    fn on_ready(&mut self, source: Source) {
        match source {
            Source::Signals => self.on_signals(),
            Source::Listener => self.on_connection(),
            Source::Agent => drop(self.read_agent()),
            Source::Workers => {
                for done in self.workers.finished() {
                    self.on_job_done(done);
                }
            }
            Source::Output(serial) => self.on_output(serial),
            Source::OomAlarm(serial) => {
                if let Some(running) = self.running.values_mut().find(|running| running.serial == serial) {
                    running.on_oom_alarm(Instant::now());
                }
            }
            Source::Caller(serial) => {
                if let Some((attempt, started)) = find_started(&mut self.accepted, serial) {
                    started.caller = None;
                    self.stop(attempt, Stop::CallerGone);
                }
            }
        }
    }

    /// While an attempt's `log` lags behind, its output is left in the pipe.
    fn on_output(&mut self, serial: u64) {
        let Some((_, started)) = find_started(&mut self.accepted, serial) else { return };
        started.drain(&mut self.buffer);
        if let (Some(output), Some(feed)) = (&started.output, &mut started.log_feed)
            && feed.is_full()
        {
            _ = self.epoll.delete(output);
            let reporter = self.workers.reporter();
            feed.when_written(move || reporter.report(Done::LogWritten(serial)));
        }
    }

    fn on_log_written(&mut self, serial: u64) {
        if let Some((_, Started { output: Some(output), .. })) = find_started(&mut self.accepted, serial) {
            _ = Source::Output(serial).watch(&self.epoll, output);
        }
    }

    fn on_signals(&mut self) {
        // Reading only one signal saves a system call. Epoll reports the file again if another is pending.
        match self.signals.read_signal() {
            Ok(Some(signal)) if signal.ssi_signo == Signal::SIGCHLD as u32 => {
                if super::slurm_shutdown::job_is_ending() {
                    self.shut_down(true);
                }
                self.reap();
            }
            Ok(Some(_)) => self.shut_down(true),
            Ok(None) | Err(_) => {}
        }
    }

    fn on_connection(&mut self) {
        let peer = self.listener.accept().and_then(|(stream, _)| {
            stream.set_nonblocking(true)?;
            Source::Agent.watch(&self.epoll, &stream)?;
            Peer::new(stream)
        });
        if let Ok(peer) = peer {
            // The last agent's final commands come first, so that the snapshot covers them.
            while self.read_agent() {}
            self.peer = peer;
        }
    }

    /// Returns true if there was anything to read.
    fn read_agent(&mut self) -> bool {
        let filled = self.peer.fill(&mut self.buffer);
        while let Some(message) = self.peer.take() {
            match message {
                Message::Hello(settings) => self.on_hello(*settings),
                Message::Command(Command::Start(launch)) => self.accept(*launch),
                Message::Command(Command::Cancel(attempt)) => self.stop(attempt, Stop::Cancelled),
                Message::Command(Command::Suspend(attempt)) => self.suspend(attempt, Stop::Cancelled),
                Message::Command(Command::CheckpointEvery(attempt, every)) => {
                    self.checkpoint_every(attempt, every)
                }
                Message::Command(Command::DropScratch(run)) => self.drop_scratch(run),
                Message::Command(Command::KeepDataset(share)) => self.keep_dataset(&share),
                Message::Command(Command::Forget(attempts)) => {
                    for attempt in &attempts {
                        self.unacknowledged.remove(attempt);
                    }
                }
                Message::Command(Command::Leave) => self.shut_down(false),
            }
        }
        if self.peer.is_gone() {
            let _ = self.epoll.delete(&self.peer.stream);
        }
        filled
    }

    fn on_hello(&mut self, settings: Settings) {
        self.default_caller = Arc::new(settings.inherited.clone());
        self.settings = Settings { notice: self.settings.notice.take(), ..settings };
        self.shutdown.take_if(|shutdown| !shutdown.without_agent);
        self.welcome();
    }

    fn welcome(&mut self) {
        let now = Instant::now();
        self.measure_outside_load();
        let snapshot = Snapshot {
            launcher: self.id,
            revision: REVISION,
            program: crate::proc::program(nix::unistd::Pid::this()),
            memory: self.memory_on_offer(),
            outside: self.outside.load,
            enforcement: match self.tree.as_ref().map(Tree::version) {
                Some(Version::V1) => Enforcement::CgroupV1,
                Some(Version::V2) => Enforcement::CgroupV2,
                None => Enforcement::Watchdog,
            },
            notice: self.settings.notice.clone(),
            running: self.usages(now),
            ended: self.ended(),
            scratch: self.scratches.keys().copied().collect(),
            datasets: self.datasets.rooms(),
        };
        self.peer.send(&Greeting::Welcome(snapshot));
        if self.shutdown.is_some() {
            self.peer.send(&Event::Departing);
        }
        self.fit_capacity();
    }

    fn shut_down(&mut self, without_agent: bool) {
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        let shutdown = self.shutdown.get_or_insert(Shutdown { deadline, without_agent });
        shutdown.without_agent |= without_agent;
        // This must go ahead of the results, or the coordinator would send their tasks straight back.
        self.peer.send(&Event::Departing);
        for attempt in self.accepted.keys().copied().collect::<Vec<_>>() {
            self.suspend(attempt, Stop::Leaving);
        }
    }

    fn on_time(&mut self, now: Instant) {
        // Memory that has come free goes to the attempts that are paused, before a sample lends it to others.
        self.settle(now);
        let mut timed_out = Vec::new();
        for (attempt, accepted) in &mut self.accepted {
            if accepted.timeout_due_at().is_some_and(|deadline| deadline <= now)
                && let Some(timeout) = accepted.launch.timeout
            {
                accepted.times_out_at = None;
                timed_out.push((*attempt, timeout));
            }
        }
        for (attempt, timeout) in timed_out {
            self.stop(attempt, Stop::TimedOut(timeout));
        }
        self.run_checkpoint_schedules(now);
        self.enforce_stops(now);
        self.watch_scratches(now);
        self.watch_memory(now);
        self.watch_pauses(now);
        if self.housekeeping_at <= now {
            self.housekeep(now);
        }
        self.settle(now);
    }

    fn housekeep(&mut self, now: Instant) {
        self.housekeeping_at =
            now + if self.accepted.is_empty() { HOUSEKEEPING_IDLE } else { HOUSEKEEPING_BUSY };
        if !self.peer.is_gone() || !self.accepted.is_empty() {
            self.wanted_at = now;
        }
        if self.has_lost_state_dir() || now - self.wanted_at > SCRATCH_WAIT {
            self.shut_down(true);
        }
        self.measure_outside_load();
        self.measure_orphaned_shmem();
        self.give_up_file_work(now);
        self.check_fencing(now);
        self.sweep_logs(now);
        if let Some(tree) = &mut self.tree {
            tree.tidy(now);
        }
        self.spares.clear();
        let folders = self.scratches.values().map(|scratch| &scratch.cleanup);
        let folders = folders.chain(self.accepted.values().filter_map(|accepted| accepted.cleanup.as_ref()));
        self.journal.compact(self.running.values().map(|running| &running.cleanup).chain(folders));
        // Figures for an agent that is not reading would only pile up.
        if !self.accepted.is_empty() && !self.peer.has_backlog() {
            self.peer.send(&Event::Usage(self.usages(now)));
        }
    }

    fn sweep_logs(&mut self, now: Instant) {
        let keep = self.settings.keep_logs;
        if let Some(cutoff) = SystemTime::now().checked_sub(keep).filter(|_| self.log_sweep_at <= now) {
            self.log_sweep_at = now + LOG_SWEEP.min(keep);
            let in_use: Vec<_> = self.accepted.keys().map(|attempt| self.state.logs(attempt.run)).collect();
            let folder = self.state.all_logs();
            pool::spawn(move || crate::logs::remove_old(&folder, cutoff, &in_use));
        }
    }

    /// Returns the usage of all the attempt's steps together.
    fn usage(&self, attempt: AttemptId, now: Instant) -> Option<Usage> {
        let accepted = self.accepted.get(&attempt)?;
        let entries = || steps::ids(&accepted.launch).filter_map(|step| self.ledger.entry(step));
        let jvms = steps::ids(&accepted.launch).filter_map(|step| self.running.get(&step)?.jvms.as_ref());
        let pauses = self.ledger.pauses_of(attempt, self.ledger_time(now));
        Some(Usage {
            attempt,
            used: entries().map(|entry| entry.used).sum(),
            reserved: entries().map(|entry| entry.reservation).sum(),
            cap: entries().map(|entry| entry.cap).sum(),
            heap: jvms.map(Jvms::in_heaps).sum(),
            age: now.saturating_duration_since(accepted.at),
            paused_for: pauses.total,
            pause: pauses.present,
        })
    }

    fn usages(&self, now: Instant) -> Vec<Usage> {
        self.accepted.keys().filter_map(|attempt| self.usage(*attempt, now)).collect()
    }

    pub(super) fn report_changes(&mut self) {
        let changed = self.ledger.take_changed();
        if !changed.is_empty() {
            let now = Instant::now();
            let usages = changed.into_iter().filter_map(|attempt| self.usage(attempt, now));
            let event = Event::Usage(usages.collect());
            self.peer.send(&event);
        }
    }

    fn flush(&mut self) {
        self.peer.flush();
        if self.peer.has_backlog() != self.peer.awaits_room {
            self.peer.awaits_room = self.peer.has_backlog();
            let mut flags = EpollFlags::EPOLLIN;
            flags.set(EpollFlags::EPOLLOUT, self.peer.awaits_room);
            let _ = self.epoll.modify(&self.peer.stream, &mut EpollEvent::new(flags, Source::Agent.token()));
        }
    }
}
