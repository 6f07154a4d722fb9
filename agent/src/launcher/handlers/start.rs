//! Spawns the steps of a prepared attempt one after another, each in its cgroup, and joins them by pipes.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use highwater_common::ids::AttemptId;
use highwater_common::link::{Cap, Launch};
use highwater_common::units::Bytes;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::attach::Files;
use crate::blocking::pool;
use crate::cgroup::{Cgroup, Parent};
use crate::jvm::Jvms;
use crate::launcher::commands::StepCommand;
use crate::launcher::event_source::Source;
use crate::launcher::journal::CleanupEntry;
use crate::launcher::log_copy::LogCopy;
use crate::launcher::meter::Meter;
use crate::launcher::prepare::Prepared;
use crate::launcher::running::Running;
use crate::launcher::spawn::{Destination, Request, Spawned, streams_of};
use crate::launcher::started::{Started, Unspawned};
use crate::launcher::state::Launcher;
use crate::launcher::steps::{self, Ends};
use crate::launcher::verdict::{NotStarted, OwnLimit, Stop};
use crate::launcher::workers::Done;
use crate::launcher::{devices, environment, reap};
use crate::ledger::{GroupId, StepId};
use crate::logs::LogWriter;
use crate::task_user::acting_as;

/// Makes the pipes between the steps. Returns each step's ends of them, as its stdin and stdout.
fn pipe_ends(steps: usize) -> io::Result<Vec<Files>> {
    let mut all: Vec<Files> = (0..steps).map(|_| Vec::new()).collect();
    for position in 1..steps {
        let (reader, writer) = io::pipe()?;
        all[position - 1].push((libc::STDOUT_FILENO, writer.into()));
        all[position].push((libc::STDIN_FILENO, reader.into()));
    }
    Ok(all)
}

impl Launcher {
    /// After an error, no step has been spawned.
    pub fn start(&mut self, launch: &Arc<Launch>, prepared: Prepared) -> Result<(), NotStarted> {
        let Prepared { run_as, secrets, commands, attached, error_file, .. } = prepared;
        let scratch = self.scratch_folder(launch, run_as.as_ref())?;
        // A program that opens /dev/stdout by name must own the pipe.
        let pipes = acting_as(run_as.as_ref(), || Ok((io::pipe()?, pipe_ends(steps::ids(launch).count())?)));
        let ((output, output_writer), pipe_ends) = pipes.flatten().map_err(NotStarted::node_trouble)?;
        let (caller, attached) = attached.unzip();
        let serial = self.next_serial();
        fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(NotStarted::node_trouble)?;
        Source::Output(serial).watch(&self.epoll, &output).map_err(NotStarted::node_trouble)?;
        if let Some(caller) = &caller {
            Source::Caller(serial).watch(&self.epoll, caller).map_err(NotStarted::node_trouble)?;
        }

        let given = self.devices.assign(launch.attempt, &launch.resources, &self.settings.devices);
        // On a user's own machine, a task that declares no GPU keeps those of its caller.
        let devices = devices::variables(given, &self.settings.devices, !self.settings.attach);
        let log = LogWriter::new(self.state.logs(launch.attempt.run), launch.attempt);
        if let Some(accepted) = self.accepted.get_mut(&launch.attempt) {
            accepted.started = Some(Started {
                serial,
                output: Some(output),
                caller,
                log,
                log_feed: accepted.log_copy.as_ref().map(LogCopy::feed),
                error_file,
                run_as: run_as.clone(),
                ends: Ends::of(launch),
                unspawned: None,
            });
        }
        self.ledger.note_start(launch.attempt, self.ledger_time(Instant::now()));
        let steps = commands.into_iter().zip(pipe_ends).collect();
        let output = Arc::new(output_writer);
        self.spawn_next(Unspawned { steps, run_as, scratch, secrets, devices, attached, output });
        Ok(())
    }

    fn next_serial(&mut self) -> u64 {
        self.spawned += 1;
        self.spawned
    }

    fn started_mut(&mut self, attempt: AttemptId) -> Option<&mut Started> {
        self.accepted.get_mut(&attempt)?.started.as_mut()
    }

    fn spawn_next(&mut self, mut unspawned: Unspawned) {
        let Some((command, pipe_ends)) = unspawned.steps.pop_front() else { return };
        let (step, pipe_ends) = (command.step, Arc::new(pipe_ends));
        if let Err(failure) = self.queue_spawn(command, &pipe_ends, &mut unspawned) {
            self.on_step_end(step, failure.into_result(), None);
            self.skip_steps(unspawned);
        } else if let Some(started) = self.started_mut(step.attempt) {
            started.unspawned = Some(unspawned);
        }
    }

    /// Ends the remaining steps of a `pipe` without spawning them.
    fn skip_steps(&mut self, unspawned: Unspawned) {
        for (command, _pipe_ends) in unspawned.steps {
            let result = NotStarted::from(Stop::WithPipe).into_result();
            self.on_step_end(command.step, result, Some(Stop::WithPipe));
        }
    }

    /// The user of a scratch is charged for what it writes there, so its limits make room for the scratch's size.
    fn make_cgroup(
        &mut self,
        step: StepId,
        launch: &Launch,
        cap: Bytes,
    ) -> Result<(Parent, Option<Cgroup>), NotStarted> {
        let group = GroupId::of(launch);
        let run = step.attempt.run;
        let (limit, parent, parent_limit) = match launch.scratch.and_then(|_| self.scratches.get_mut(&run)) {
            Some(scratch) => {
                scratch.join(step, cap, Instant::now());
                (cap + scratch.size, Parent::Scratch(run), Some(scratch.pooled_caps()))
            }
            None => (cap, Parent::Group(group), self.ledger.group_cap(group)),
        };
        let cgroup = self.tree.as_mut().map(|tree| tree.add(step, limit, parent, parent_limit));
        Ok((parent, cgroup.transpose().map_err(NotStarted::node_trouble)?))
    }

    /// Enters the step as running, so that it can be capped and stopped, and queues the job that spawns its leader.
    fn queue_spawn(
        &mut self,
        command: StepCommand,
        pipe_ends: &Arc<Files>,
        shared: &mut Unspawned,
    ) -> Result<(), NotStarted> {
        let StepCommand { step, launch, argv, jvm_hints, tmpdir } = command;
        let entry = self.ledger.entry(step).ok_or_else(|| NotStarted::node_trouble("it was not admitted"))?;
        // An attempt with a forecast is told of its likely peak, and not of its first step.
        let (limits, committed) = (entry.limits(), entry.committed.max(launch.reservation));
        let cap = limits.cap;
        let allowance = launch.sizing.allowance.unwrap_or(committed);
        // Under a shared cap, the commitment is the whole stage's memory, which is too much for one step's heap.
        let is_shared = matches!(launch.cap, Cap::Shared { max: None });
        let jvm_memory = if is_shared { launch.reservation } else { committed };
        let caller = self.caller_of(&launch);
        let variable = |name: &str| environment::of_task(&caller, &launch, &shared.secrets, name);
        let jvms = jvm_hints.map(|hints| Jvms::new(&launch, jvm_memory, hints, variable));
        let streams = launch.job.as_deref().map_or(Ok(Vec::new()), streams_of)?;
        let (parent, cgroup) = self.make_cgroup(step, &launch, cap)?;
        let workdir = self.state.workdir(step.attempt.run, &launch.workdir);
        let additions = environment::Additions {
            node: &self.settings.node,
            memory: allowance,
            workdir: &workdir,
            tmpdir: tmpdir.as_deref(),
            scratch: shared.scratch.as_deref(),
            secrets: &shared.secrets,
            devices: &shared.devices,
            run_as: shared.run_as.as_ref(),
            jvms: jvms.as_ref(),
        };
        let environment = environment::build(&caller, &launch, &additions);

        // Only `exec` attaches files, and its attempts have a single step.
        let attached = shared.attached.take().map(Arc::new);
        let request = Request {
            argv,
            environment,
            workdir,
            caller,
            output: shared.output.clone(),
            files: attached.clone().unwrap_or_else(|| pipe_ends.clone()),
            streams,
            cgroup: cgroup.as_ref().map(Destination::of),
            run_as: shared.run_as.clone(),
            leader: Arc::default(),
        };
        let own_limit = OwnLimit::new(allowance, cgroup.as_ref().map(|_| cap));
        let meter = Meter::new(cgroup, shared.scratch.as_deref(), &launch);
        let mut running =
            Running::new(self.next_serial(), step, launch, parent, request.leader.clone(), meter);
        running.set_limits(limits, self.guard.as_ref());
        running.jvms = jvms;
        running.own_limit = own_limit;
        running.pipe_ends = pipe_ends.clone();
        self.running.insert(step, running);

        let spawner = self.spawner.clone();
        self.workers.run_brief_next(Box::new(move || {
            let (run_as, is_watched) = (request.run_as.clone(), request.cgroup.is_none());
            let leader = request.leader.clone();
            let spawned = spawner.spawn(request);
            if let Some(files) = attached {
                // Closing the caller's stdout flushes what the task has written to it.
                pool::spawn(move || drop(files));
            }
            let cleanup = CleanupEntry::new(tmpdir, run_as.as_ref(), leader.get().filter(|_| is_watched));
            Done::Spawned(step, spawned, Box::new(cleanup))
        }));
        Ok(())
    }

    pub fn on_spawned(&mut self, step: StepId, spawned: Spawned, cleanup: CleanupEntry) {
        let unspawned = self.started_mut(step.attempt).and_then(|started| started.unspawned.take());
        let (Some(unspawned), Some(running)) = (unspawned, self.running.get_mut(&step)) else { return };
        let started_at = match spawned {
            Ok(started_at) => started_at,
            Err(failure) => {
                self.on_spawn_failure(step, failure);
                return self.skip_steps(unspawned);
            }
        };
        self.journal.note(&cleanup);
        let early_exit = running.on_spawned(started_at, cleanup);
        let is_stopped = running.stopped_for().is_some();
        self.pause_step(step, Instant::now());
        if is_stopped {
            self.skip_steps(unspawned);
        } else {
            self.spawn_next(unspawned);
        }
        if let Some(exit) = early_exit {
            self.on_leader_exit(step, exit);
            self.end_exited_steps(Instant::now());
        }
        self.schedule_growth_check(Instant::now());
    }

    fn on_spawn_failure(&mut self, step: StepId, mut failure: NotStarted) {
        let Some(running) = self.running.remove(&step) else { return };
        if let Some(child) = running.unreaped_leader() {
            reap::reap_one(Some(child));
        }
        if let Some(tree) = &mut self.tree {
            // Under a tiny cap the kernel gives errors such as "argument list too long", and counts no kill.
            let cap = self.ledger.entry(step).map(|entry| entry.cap);
            if let Some(cap) = cap.filter(|cap| *cap < Bytes::mib(1)) {
                failure.reason += &format!(". Its cap of {cap} may be too small to start any program");
            }
            tree.release(running.parent, running.meter.into_cgroup());
        }
        self.on_step_end(step, failure.into_result(), None);
    }
}
