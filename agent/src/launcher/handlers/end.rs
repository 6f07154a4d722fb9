//! Reaps leaders, ends the steps that have no process left, and turns their results into the attempt's result.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use highwater_common::attempt::Outcome;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, End, Ended, Launch};
use highwater_common::workflow::remote::with_urls;
use nix::unistd::{Pid, getsid};

use crate::blocking::{bounded, pool};
use crate::jvm::Jvms;
use crate::launcher::finalize::{self, TaskFiles};
use crate::launcher::journal::CleanupEntry;
use crate::launcher::reap::Exit;
use crate::launcher::running::Running;
use crate::launcher::started::Started;
use crate::launcher::state::{Accepted, FileWork, Launcher};
use crate::launcher::verdict::{NotStarted, Stop};
use crate::launcher::watchdog;
use crate::launcher::workers::Done;
use crate::ledger::StepId;
use crate::protocol::Event;
use crate::task_user::{TaskUser, acting_as};
use crate::wrapper;

impl Launcher {
    /// The launcher is a subreaper, so it reaps the leaders' orphans as well as the leaders.
    pub fn reap(&mut self) {
        while let Some((pid, exit)) = self.reap_next() {
            self.installers.on_reaped(pid);
            let led = self.running.iter().find(|(_, running)| running.unreaped_leader() == Some(pid));
            if let Some((&step, _)) = led {
                self.on_leader_exit(step, exit);
            }
        }
        self.end_exited_steps(Instant::now());
    }

    pub fn on_leader_exit(&mut self, step: StepId, exit: Exit) {
        let Some(running) = self.running.get_mut(&step) else { return };
        running.on_leader_exit(exit, Instant::now());
        if running.launch.scratch.is_some() {
            self.measure_scratch(step.attempt.run);
        }
    }

    /// Waits for or kills the processes that exited leaders left behind, and ends each step that has none left.
    pub fn end_exited_steps(&mut self, now: Instant) {
        if self.tree.is_none() && self.running.values().any(Running::is_reaped) {
            self.assign_orphans();
        }
        for (step, running) in self.running.iter_mut().filter(|(_, running)| running.has_stragglers()) {
            let started = self.accepted.get(&step.attempt).and_then(|accepted| accepted.started.as_ref());
            let workdir = self.state.workdir(step.attempt.run, &running.launch.workdir);
            running.watch_stragglers(workdir, started.and_then(|it| it.run_as.clone()), now);
        }
        let ended = self.running.extract_if(|_, running| running.has_exited() && running.kill_remaining(now));
        let mut ended: Vec<_> = ended.collect();
        // Later steps go first, since a SIGPIPE is judged by whether the step's reader has ended.
        ended.sort_by_key(|(step, _)| std::cmp::Reverse(step.position));
        for (step, running) in ended {
            self.end_step(step, running);
        }
    }

    /// Under the watchdog, works out which step each orphan among the launcher's children belongs to.
    fn assign_orphans(&mut self) {
        let session = |pid| getsid(Some(pid)).ok();
        // The children are listed first, because a leader that is being spawned may appear at any moment.
        let mut orphans = crate::proc::children(Pid::this());
        let going_on = self.running.values().filter(|running| !running.is_reaped());
        let mut leaders: Vec<Pid> = going_on.filter_map(|running| running.leader.get()).collect();
        leaders.extend(self.installers.pids());
        orphans.retain(|pid| !leaders.contains(pid) && session(*pid).is_none_or(|it| !leaders.contains(&it)));
        let reaped = self.running.values_mut().filter(|running| running.is_reaped());
        let lists = reaped.filter_map(|running| Some((running.leader.get()?, running.meter.strays()?)));
        watchdog::assign(&orphans, lists.collect(), session);
    }

    fn end_step(&mut self, step: StepId, mut running: Running) {
        if let Some(stop) = self.stop_behind_kill(step.attempt) {
            running.put_kill_down_to(stop);
        }
        let (Some(accepted), Some(entry)) = (self.accepted.get_mut(&step.attempt), self.ledger.entry(step))
        else {
            return;
        };
        let Some(started) = &mut accepted.started else { return };
        let scratch = self.scratches.get(&step.attempt.run);
        let was_shared = scratch.is_some_and(|scratch| scratch.was_shared(step, running.started));
        let mut result = running.result(entry.cap, was_shared);
        let had_guard_band = entry.limits().pause_at.is_some();
        if running.launch.wrap.spark.is_some()
            && let Some(tmpdir) = accepted.files.tmpdir.clone()
        {
            let run_as = started.run_as.clone();
            let read = move || acting_as(run_as.as_ref(), || wrapper::spark::findings(&tmpdir)).ok()?;
            result.spark = bounded::call(bounded::TIMEOUT, read).flatten();
        }
        let run_as = started.run_as.clone();
        if result.outcome != Outcome::Succeeded || running.jvms.as_ref().is_some_and(Jvms::has_seen_any) {
            started.read_error_file(&mut self.buffer);
        }
        running.interpret(&mut result, run_as.as_ref(), || {
            started.drain_waiting(&mut self.buffer);
            started.log.recent()
        });
        if result.outcome == Outcome::OutOfMemory
            && had_guard_band
            && running.meter.saw_oom_kill()
            && let Some(reason) = &mut result.reason
        {
            reason.insert_str(0, "grew too fast to be paused, and ");
        }
        if let (Outcome::OutOfMemory, Some(leader)) = (result.outcome, running.leader.get()) {
            self.finish_write_count(step.attempt, leader);
        }
        let stop = running.stopped_for();
        self.orphaned_shmem.expect(step.attempt, running.meter.shmem_left());
        if let Some(tree) = &mut self.tree {
            tree.release(running.parent, running.meter.into_cgroup());
        }
        self.on_step_end(step, result, stop);
        // If the step failed, its neighbours must be signalled before they find their pipes closed.
        drop(running.pipe_ends);
    }

    /// Takes the result of a step that has no process, and may never have had one.
    pub fn on_step_end(&mut self, step: StepId, result: AttemptResult, stop: Option<Stop>) {
        let Some(accepted) = self.accepted.get_mut(&step.attempt) else { return };
        let Some(started) = &mut accepted.started else { return };
        let has_failed = started.ends.add(step.position, result, stop);
        if let Some(started) = accepted.started.take_if(|started| started.ends.are_all_in()) {
            let launch = accepted.launch.clone();
            return self.on_all_steps_ended(launch, started);
        }
        self.ledger.retire(step);
        if has_failed {
            self.stop(step.attempt, Stop::WithPipe);
        }
    }

    fn on_all_steps_ended(&mut self, launch: Arc<Launch>, mut started: Started) {
        self.stop_pausing(launch.attempt);
        started.drain_waiting(&mut self.buffer);
        let mut result = started.ends.into_result(&launch);
        result.log_length = started.log.length();
        // A success can still become a failure, so its tail is dropped only in `finish`.
        result.log_tail = started.log.tail();
        let files = self.take_files(launch.attempt);
        self.finalize(launch, started.run_as, files, result);
    }

    pub fn take_files(&mut self, attempt: AttemptId) -> TaskFiles {
        let accepted = self.accepted.get_mut(&attempt);
        accepted.map(|accepted| std::mem::take(&mut accepted.files)).unwrap_or_default()
    }

    /// Starts the job that cleans up after an attempt, and records or rolls back its outputs.
    pub fn finalize(
        &mut self,
        launch: Arc<Launch>,
        run_as: Option<TaskUser>,
        mut files: TaskFiles,
        mut result: AttemptResult,
    ) {
        let (attempt, mut log_copy) = (launch.attempt, None);
        if let Some(accepted) = self.accepted.get_mut(&attempt) {
            log_copy = accepted.log_copy.take();
            if let Some(objects) = files.objects.as_ref().filter(|_| result.outcome == Outcome::Succeeded) {
                // The timeout is for the command, and not for the upload.
                accepted.times_out_at = None;
                accepted.upload.insert(objects.stop_flag()).store(accepted.stop.is_some(), Ordering::Relaxed);
            }
            let work = accepted.file_work.insert(FileWork::Finalizing { result: Box::new(result.clone()) });
            if accepted.stop.is_some() {
                accepted.gives_up_at = Some(Instant::now() + work.grace());
            }
        }
        let (workdir, spares) = (self.state.workdir(attempt.run, &launch.workdir), self.spares.clone());
        let state = self.state.clone();
        let datasets = self.datasets.views_of(attempt).map(|views| (views, self.ledger.free_after(attempt)));
        let is_brief = datasets.is_none() && log_copy.is_none() && !files.needs_worker(&launch, &result);
        let job = Box::new(move || {
            let spare = files.release_empty_tmpdir(run_as.as_ref(), &spares);
            let has_full_tmpdir = files.tmpdir.is_some();
            let rest = move || {
                if let Some((views, free)) = datasets {
                    views.conclude(run_as.as_ref(), free, &mut result);
                }
                let log = log_copy.and_then(|copy| copy.finish(result.outcome));
                finalize::finalize(&launch, &state, &workdir, run_as.as_ref(), files, &mut result);
                if let Some(log) = log {
                    _ = acting_as(run_as.as_ref(), || log.close(&mut result));
                }
                Done::Finalized { attempt, result: Box::new(result), spare }
            };
            if is_brief && has_full_tmpdir { Done::Continue(Box::new(rest)) } else { rest() }
        });
        if is_brief { self.workers.run_brief(job) } else { self.workers.run(job) }
    }

    pub fn on_finalized(&mut self, attempt: AttemptId, mut result: AttemptResult, spare: Option<PathBuf>) {
        if spare.is_some() {
            self.journal.note(&CleanupEntry::new(spare, None, None));
        }
        // An interrupted preparation reports a cancellation, since it does not know why it was stopped.
        if let Some(accepted) = self.accepted.get(&attempt)
            && let (Some(FileWork::Preparing { .. }), Some(stop)) = (&accepted.file_work, accepted.stop)
            && result.outcome == Outcome::Cancelled
        {
            result = AttemptResult { notices: result.notices, ..NotStarted::from(stop).into_result() };
        }
        if let Some(Accepted { upload: Some(_), stop: Some(stop), .. }) = self.accepted.get(&attempt)
            && result.outcome == Outcome::Cancelled
        {
            let NotStarted { outcome, reason, .. } = (*stop).into();
            (result.outcome, result.reason) = (outcome, Some(reason));
        }
        self.finish(attempt, result);
    }

    /// Frees the attempt's memory, and sends its result to the agent.
    pub fn finish(&mut self, attempt: AttemptId, mut result: AttemptResult) {
        let now = Instant::now();
        let attempt_seconds = self.count_attempt_seconds(now);
        let Some(accepted) = self.accepted.remove(&attempt) else {
            return self.discard_datasets(attempt, &mut result);
        };
        let seconds = (now - accepted.at).as_secs_f64().max(f64::MIN_POSITIVE);
        let others = (attempt_seconds - accepted.attempt_seconds) / seconds - 1.0;
        result.co_running = (others.max(0.0) * 1000.0).round() / 1000.0;
        result.pauses = self.ledger.pauses_of(attempt, self.ledger_time(now)).count;
        for step in &mut result.steps {
            step.co_running = result.co_running;
        }
        if result.outcome == Outcome::Succeeded {
            result.log_tail = None;
        }
        result.notices.extend(accepted.environment.notice);
        if let Some(lock) = accepted.environment.lock {
            // Releasing a lock may wait for its file system.
            pool::spawn(move || drop(lock));
        }
        result.reason = result.reason.map(with_urls);
        result.changed_input = result.changed_input.map(with_urls);
        result.reserved = accepted.launch.reservation;
        if let (Outcome::Lost, None, Some(reason)) = (result.outcome, self.shutdown, &result.reason) {
            self.peer.send(&Event::Warning(format!("{} {reason}", accepted.launch.task_name)));
        }
        self.ledger.release(attempt);
        self.end_datasets(attempt, &mut result);
        self.devices.release(attempt);
        self.note_orphaned_shmem(&accepted.launch);
        self.leave_scratch(&accepted.launch, now);
        self.schedule_growth_check(now);
        self.publish(attempt, End::Ran(Box::new(result)));
    }

    pub fn publish(&mut self, attempt: AttemptId, end: End) {
        self.peer.send(&Event::Ended(Ended { attempt, end: end.clone() }));
        self.unacknowledged.insert(attempt, end);
    }

    /// Brings [`Launcher::attempt_seconds`] up to date. Call it before the number of attempts changes.
    pub fn count_attempt_seconds(&mut self, now: Instant) -> f64 {
        let (total, until) = self.attempt_seconds;
        self.attempt_seconds = (total + (now - until).as_secs_f64() * self.accepted.len() as f64, now);
        self.attempt_seconds.0
    }
}
