//! An attempt's way through the launcher: admitted, prepared, spawned, reaped, cleared and concluded.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use highwater_common::attempt::Outcome;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, End, Ended, Launch};
use nix::unistd::Pid;

use crate::launcher::finalize::{self, TaskFiles};
use crate::launcher::journal::CleanupEntry;
use crate::launcher::prepare::{self, Preparation, Prepared};
use crate::launcher::running::Running;
use crate::launcher::started::Started;
use crate::launcher::state::{Accepted, Launcher, Preparing};
use crate::launcher::verdict::{NotStarted, Stop};
use crate::launcher::workers::Done;
use crate::launcher::{steps, tmpdir, watchdog};
use crate::ledger::StepId;
use crate::protocol::Event;
use crate::task_user::{TaskUser, acting_as};
use crate::wrapper;

/// The longest that tasks have between TERM and KILL when the launcher leaves.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// How long a stopped attempt waits for the worker that readies its files, which may hang.
const PREPARATION_GRACE: Duration = Duration::from_secs(5);

impl Launcher {
    pub fn accept(&mut self, launch: Launch) {
        let attempt = launch.attempt;
        if self.accepted.contains_key(&attempt) || self.unacknowledged.contains_key(&attempt) {
            return;
        }
        if self.shutdown.is_some() {
            return self.publish(attempt, End::Declined);
        }
        let (ledger, mut caps) = self.ledger_and_caps();
        if !ledger.admit(&launch, &mut caps) {
            // The coordinator must learn why along with it, or it would send the attempt straight back.
            self.report_growth();
            return self.publish(attempt, End::Declined);
        }
        self.register_scratch(&launch);
        let now = Instant::now();
        let launch = Arc::new(launch);
        let preparing = Preparing::default();
        let is_stopped = preparing.is_stopped.clone();
        let accepted = Accepted {
            launch: launch.clone(),
            at: now,
            attempt_seconds: self.count_attempt_seconds(now),
            times_out_at: launch.timeout.and_then(|timeout| now.checked_add(timeout)),
            checkpoints: Default::default(),
            preparing: Some(preparing),
            found: TaskFiles::default(),
            cleanup: None,
            started: None,
        };
        self.accepted.insert(attempt, accepted);

        let caller = launch.caller.as_deref().unwrap_or(&self.settings.inherited);
        let attach = caller.attach.clone().filter(|_| self.settings.attach);
        let user = launch.user.clone().or_else(|| self.settings.task_user.clone());
        if attach.is_none() && user.is_none() && !prepare::has_files(&launch) {
            let workdir = self.state.workdir(attempt.run, &launch.workdir);
            if let Some(mentions) = prepare::command(&launch, &workdir, caller).quick_scan() {
                let prepared =
                    Prepared { found: TaskFiles { mentions, ..TaskFiles::default() }, ..Prepared::default() };
                return self.on_prepared(launch, prepared);
            }
        }
        let caller = launch.caller.clone().unwrap_or_else(|| Arc::new(caller.clone()));
        let preparation = Preparation { launch, state: self.state.clone(), user, caller, attach, is_stopped };
        self.workers.run(move || match preparation.run() {
            Ok(prepared) => Done::Prepared(preparation.launch, prepared),
            Err(result) => Done::Concluded(attempt, result),
        });
    }

    pub fn on_job_done(&mut self, done: Done) {
        match done {
            Done::Prepared(launch, prepared) => self.on_prepared(launch, *prepared),
            Done::Replaced(attempts) => self.on_replaced(attempts),
            Done::Concluded(attempt, mut result) => {
                // A worker that is interrupted does not know why.
                let stop = self.accepted.get(&attempt).and_then(|accepted| accepted.preparing.as_ref()?.stop);
                if let Some((stop, _)) = stop.filter(|_| result.outcome == Outcome::Cancelled) {
                    *result =
                        AttemptResult { notices: result.notices, ..NotStarted::from(stop).into_result() };
                }
                self.finish(attempt, *result);
            }
        }
    }

    fn on_prepared(&mut self, launch: Arc<Launch>, mut prepared: Prepared) {
        let (found, run_as) = (std::mem::take(&mut prepared.found), prepared.run_as.clone());
        let Some(accepted) = self.accepted.get_mut(&launch.attempt) else {
            // It was stopped, and has ended without waiting for this. Its files must still be put back.
            let result = NotStarted::from(Stop::Cancelled).into_result();
            return self.conclude_unstarted(launch, run_as, found, result);
        };
        let stop = accepted.preparing.take().and_then(|preparing| preparing.stop);
        accepted.cleanup =
            found.records_in_use().map(|records| CleanupEntry::of_records(records, run_as.as_ref()));
        accepted.cleanup.iter().for_each(|cleanup| self.journal.note(cleanup));
        accepted.found = found;
        let started = match stop {
            Some((stop, _)) => Err(stop.into()),
            None => self.start(&launch, prepared),
        };
        if let Err(failure) = started {
            let found = self.take_files(launch.attempt);
            self.conclude_unstarted(launch, run_as, found, failure.into_result());
        }
    }

    fn take_files(&mut self, attempt: AttemptId) -> TaskFiles {
        self.accepted
            .get_mut(&attempt)
            .map(|accepted| std::mem::take(&mut accepted.found))
            .unwrap_or_default()
    }

    fn conclude_unstarted(
        &mut self,
        launch: Arc<Launch>,
        run_as: Option<TaskUser>,
        found: TaskFiles,
        mut result: AttemptResult,
    ) {
        let workdir = self.state.workdir(launch.attempt.run, &launch.workdir);
        self.workers.run(move || {
            finalize::finalize(&launch, &workdir, run_as.as_ref(), found, &mut result);
            Done::Concluded(launch.attempt, Box::new(result))
        });
    }

    pub fn stop(&mut self, attempt: AttemptId, stop: Stop) {
        let Some(accepted) = self.accepted.get_mut(&attempt) else { return };
        accepted.checkpoints.clear();
        let Some(preparing) = &mut accepted.preparing else {
            return steps::ids(&accepted.launch).for_each(|step| self.stop_step(step, stop));
        };
        preparing.is_stopped.store(true, Ordering::Relaxed);
        preparing.stop.get_or_insert((stop, Instant::now() + PREPARATION_GRACE));
        if accepted.launch.filing.is_none() {
            self.finish(attempt, NotStarted::from(stop).into_result());
        }
    }

    /// Ends the stopped attempts whose workers have not come back in time.
    pub fn give_up_preparations(&mut self, now: Instant) {
        let overdue = self.accepted.iter().filter_map(|(attempt, accepted)| {
            let (stop, deadline) = accepted.preparing.as_ref()?.stop?;
            (deadline <= now).then_some((*attempt, stop))
        });
        for (attempt, stop) in overdue.collect::<Vec<_>>() {
            self.finish(attempt, NotStarted::from(stop).into_result());
        }
    }

    pub fn stop_step(&mut self, step: StepId, stop: Stop) {
        let Some(running) = self.running.get_mut(&step) else { return };
        let grace = match stop {
            Stop::Leaving | Stop::Replaced => running.launch.grace.min(SHUTDOWN_GRACE),
            _ => running.launch.grace,
        };
        running.stop(stop, grace, Instant::now());
    }

    /// The launcher is a subreaper, so besides leaders it reaps what they leave behind.
    pub fn reap(&mut self) {
        while let Some((pid, exit)) = self.reap_next() {
            let led =
                self.running.iter_mut().find(|(_, running)| running.leader == pid && !running.is_reaped());
            if let Some((&step, running)) = led {
                running.on_leader_exit(exit, Instant::now());
                if running.launch.scratch.is_some() {
                    self.measure_scratch(step.attempt.run);
                }
            }
        }
        self.clear(Instant::now());
    }

    /// Kills steps whose grace is over, and looks again at those that have processes left.
    pub fn enforce_stops(&mut self, now: Instant) {
        let mut clearing = false;
        for running in self.running.values_mut() {
            clearing |= running.enforce_stop(now);
        }
        if clearing {
            self.clear(now);
        }
    }

    /// Waits for or ends what the leaders that have exited left behind, and concludes each step that has no process.
    fn clear(&mut self, now: Instant) {
        if self.tree.is_none() && self.running.values().any(Running::is_reaped) {
            let leaders = self.running.values().filter(|running| !running.is_reaped());
            let strays = watchdog::strays(&leaders.map(|running| running.leader).collect::<Vec<Pid>>());
            let reaped = self.running.values_mut().filter(|running| running.is_reaped());
            let lists = reaped.filter_map(|running| Some((running.leader, running.meter.strays()?)));
            watchdog::assign(&strays, lists.collect(), |pid| nix::unistd::getsid(Some(pid)).ok());
        }
        for (step, running) in self.running.iter_mut().filter(|(_, running)| running.has_stragglers()) {
            let started = self.accepted.get(&step.attempt).and_then(|accepted| accepted.started.as_ref());
            let workdir = self.state.workdir(step.attempt.run, &running.launch.workdir);
            running.watch_stragglers(&workdir, started.and_then(|it| it.remains.run_as.as_ref()), now);
        }
        let cleared = self.running.extract_if(|_, running| running.has_exited() && running.clear(now));
        let mut cleared: Vec<_> = cleared.collect();
        // A step is judged with the end of its reader in view.
        cleared.sort_by_key(|(step, _)| std::cmp::Reverse(step.position));
        for (step, running) in cleared {
            self.conclude_step(step, running);
        }
    }

    fn conclude_step(&mut self, step: StepId, mut running: Running) {
        let started = self.accepted.get_mut(&step.attempt).and_then(|accepted| accepted.started.as_mut());
        let (Some(started), Some(entry)) = (started, self.ledger.entry(step)) else { return };
        let scratch = self.scratches.get(&step.attempt.run);
        let was_shared = scratch.is_some_and(|scratch| scratch.was_shared(step, running.started));
        let mut result = running.result(entry.cap, was_shared);
        if let Some(tmpdir) = started.tmpdir.as_deref().filter(|_| running.launch.wrap.spark.is_some()) {
            let read = || wrapper::spark::findings(tmpdir);
            result.spark = acting_as(started.remains.run_as.as_ref(), read).unwrap_or_default();
        }
        let run_as = started.remains.run_as.clone();
        running.interpret(&mut result, run_as.as_ref(), || {
            started.drain_waiting(&mut self.buffer);
            started.remains.log.recent()
        });
        if result.outcome == Outcome::OutOfMemory {
            self.finish_write_count(step.attempt, running.leader);
        }
        let stop = running.stopped_for();
        self.orphaned_shmem.expect(step.attempt, running.meter.shmem_left());
        if let Some(tree) = &mut self.tree {
            tree.release(running.parent, running.meter.into_cgroup());
        }
        self.on_step_end(step, result, stop);
        // Only now that they have been signalled, if it failed, do its neighbours find their pipes closed.
        drop(running.pipe_ends);
    }

    /// The step has no process, and may never have had one.
    pub fn on_step_end(&mut self, step: StepId, result: AttemptResult, stop: Option<Stop>) {
        let Some(accepted) = self.accepted.get_mut(&step.attempt) else { return };
        let Some(started) = &mut accepted.started else { return };
        let has_failed = started.ends.add(step.position, result, stop);
        if let Some(started) = accepted.started.take_if(|started| started.ends.are_all_in()) {
            let launch = accepted.launch.clone();
            return self.conclude(launch, started);
        }
        self.ledger.retire(step);
        if has_failed {
            self.stop(step.attempt, Stop::WithPipe);
        }
    }

    fn conclude(&mut self, launch: Arc<Launch>, mut started: Started) {
        started.drain_waiting(&mut self.buffer);
        let Started { mut tmpdir, remains, ends, .. } = started;
        let (attempt, run_as) = (launch.attempt, remains.run_as.as_ref());
        let mut result = ends.into_result(&launch);
        let reusable = tmpdir.as_deref().filter(|_| run_as.is_none());
        if let Some(spare) = reusable.and_then(|folder| self.spares.keep(folder)) {
            self.journal.note(&CleanupEntry::new(Some(spare), None, None));
            tmpdir = None;
        }
        let is_not_empty =
            |folder: &PathBuf| acting_as(run_as, || tmpdir::remove_if_empty(folder)).flatten().is_err();
        let tmpdir = tmpdir.filter(is_not_empty);
        let (found, workdir) = (self.take_files(attempt), self.state.workdir(attempt.run, &launch.workdir));
        let needs_worker = tmpdir.is_some() || found.needs_worker(&launch, result.outcome);
        let job = move || {
            let run_as = remains.run_as.as_ref();
            tmpdir.iter().for_each(|folder| _ = acting_as(run_as, || tmpdir::remove(folder)));
            finalize::finalize(&launch, &workdir, run_as, found, &mut result);
            remains.complete(&mut result);
            Done::Concluded(attempt, Box::new(result))
        };
        if needs_worker { self.workers.run(job) } else { self.on_job_done(job()) }
    }

    /// Frees the attempt's memory, and makes its result known.
    fn finish(&mut self, attempt: AttemptId, mut result: AttemptResult) {
        let now = Instant::now();
        let attempt_seconds = self.count_attempt_seconds(now);
        let Some(accepted) = self.accepted.remove(&attempt) else { return };
        let seconds = (now - accepted.at).as_secs_f64().max(f64::MIN_POSITIVE);
        let others = (attempt_seconds - accepted.attempt_seconds) / seconds - 1.0;
        result.co_running = (others.max(0.0) * 1000.0).round() / 1000.0;
        result.steps.iter_mut().for_each(|step| step.co_running = result.co_running);
        result.reserved = accepted.launch.reservation;
        if let (Outcome::Lost, None, Some(reason)) = (result.outcome, self.shutdown, &result.reason) {
            self.peer.send(&Event::Warning(format!("{} {reason}", accepted.launch.task_name)));
        }
        self.ledger.release(attempt);
        self.devices.release(attempt);
        self.note_orphaned_shmem(&accepted.launch);
        self.leave_scratch(&accepted.launch, now);
        self.schedule_growth_check(now);
        self.publish(attempt, End::Ran(Box::new(result)));
    }

    fn publish(&mut self, attempt: AttemptId, end: End) {
        self.peer.send(&Event::Ended(Ended { attempt, end: end.clone() }));
        self.unacknowledged.insert(attempt, end);
    }

    /// Call it before the number of attempts changes.
    fn count_attempt_seconds(&mut self, now: Instant) -> f64 {
        let (total, until) = self.attempt_seconds;
        self.attempt_seconds = (total + (now - until).as_secs_f64() * self.accepted.len() as f64, now);
        self.attempt_seconds.0
    }
}
