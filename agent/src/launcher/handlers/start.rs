//! Spawns the steps of an attempt whose files are ready, each in its cgroup, and joins them by pipes.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use highwater_common::link::{Cap, Launch};
use highwater_common::units::Bytes;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::attach::Files;
use crate::cgroup::{Cgroup, Parent};
use crate::jvm::Jvms;
use crate::launcher::event_source::Source;
use crate::launcher::journal::CleanupEntry;
use crate::launcher::meter::Meter;
use crate::launcher::prepare::Prepared;
use crate::launcher::running::Running;
use crate::launcher::spawn::Plan;
use crate::launcher::started::{Remains, Started};
use crate::launcher::state::Launcher;
use crate::launcher::steps::{self, Ends};
use crate::launcher::verdict::{NotStarted, OwnLimit, Stop};
use crate::launcher::{devices, environment, tmpdir};
use crate::ledger::{GroupId, StepId};
use crate::logs::LogWriter;
use crate::task_user::{TaskUser, acting_as};

/// What all the steps of an attempt are given.
struct Common<'a> {
    run_as: Option<&'a TaskUser>,
    workdir: &'a Path,
    tmpdir: Option<&'a Path>,
    /// Where shell text is put, with the paths of the inputs, that is too long to be passed as arguments.
    text_folder: Option<&'a Path>,
    scratch: Option<&'a Path>,
    secrets: &'a [(String, Vec<u8>)],
    devices: &'a [(String, String)],
    input_paths: &'a [String],
    output: &'a PipeWriter,
}

/// For each step, its stdin and stdout as far as those lead to its neighbours.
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
    /// After an error, nothing has been spawned.
    pub fn start(&mut self, launch: &Arc<Launch>, prepared: Prepared) -> Result<(), NotStarted> {
        let Prepared { run_as, secrets, input_paths, attached, .. } = prepared;
        let scratch = self.scratch_folder(launch, run_as.as_ref())?;
        // A program that opens /dev/stdout by name must own the pipe.
        let pipes = acting_as(run_as.as_ref(), || Ok((io::pipe()?, pipe_ends(steps::ids(launch).count())?)));
        let ((output, output_writer), pipe_ends) = pipes.flatten().map_err(NotStarted::node_trouble)?;
        let (caller, attached) = attached.unzip();
        let serial = self.next_serial();
        fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .and_then(|_| Source::Output(serial).watch(&self.epoll, &output))
            .and_then(|()| caller.iter().try_for_each(|it| Source::Caller(serial).watch(&self.epoll, it)))
            .map_err(NotStarted::node_trouble)?;

        let has_tmpdir = caller.is_some() || launch.env.iter().any(|(name, _)| name == "TMPDIR");
        let needs_tmpdir = !has_tmpdir || launch.wrap.sandbox.is_some() || launch.wrap.spark.is_some();
        let has_long_text = steps::has_long_text(launch, &input_paths);
        let tmpdir =
            (needs_tmpdir || has_long_text).then(|| self.make_tmpdir(launch, run_as.as_ref())).flatten();
        if tmpdir.is_none() && launch.wrap.spark.is_some() {
            return Err(NotStarted::node_trouble("no temporary folder could be made for Spark's event log"));
        }
        let given = self.devices.assign(launch.attempt, &launch.resources, &self.settings.devices);
        // On a user's own machine, a task that declares no GPU keeps those of its caller.
        let devices = devices::variables(given, &self.settings.devices, !self.settings.attach);
        let common = Common {
            run_as: run_as.as_ref(),
            workdir: &self.state.workdir(launch.attempt.run, &launch.workdir),
            tmpdir: tmpdir.as_deref().filter(|_| needs_tmpdir),
            text_folder: tmpdir.as_deref().filter(|_| has_long_text),
            scratch: scratch.as_deref(),
            secrets: &secrets,
            devices: &devices,
            input_paths: &input_paths,
            output: &output_writer,
        };
        let mut unstarted = Vec::new();
        for (step, pipe_ends) in steps::ids(launch).zip(pipe_ends) {
            if !unstarted.is_empty() {
                unstarted.push((step, Stop::WithPipe.into(), Some(Stop::WithPipe), pipe_ends));
                continue;
            }
            // A caller's files are for `exec`, which has no pipe.
            let files = attached.as_ref().unwrap_or(&pipe_ends);
            match self.spawn(step, steps::launch_of(launch, step.position), &common, files) {
                Ok(mut running) => {
                    running.pipe_ends = pipe_ends;
                    self.running.insert(step, running);
                }
                Err(failure) => unstarted.push((step, failure, None, pipe_ends)),
            }
        }

        let log = LogWriter::new(self.state.logs(launch.attempt.run), launch.attempt);
        let (remains, ends) = (Remains { log, run_as }, Ends::of(launch));
        if let Some(accepted) = self.accepted.get_mut(&launch.attempt) {
            accepted.started = Some(Started { serial, output: Some(output), caller, tmpdir, remains, ends });
        }
        for (step, failure, stop, _pipe_ends) in unstarted {
            self.on_step_end(step, failure.into_result(), stop);
        }
        self.schedule_growth_check(Instant::now());
        Ok(())
    }

    fn next_serial(&mut self) -> u64 {
        self.spawned += 1;
        self.spawned
    }

    fn make_tmpdir(&mut self, launch: &Launch, run_as: Option<&TaskUser>) -> Option<PathBuf> {
        let caller = launch.caller.as_deref().unwrap_or(&self.settings.inherited);
        let own = launch.env.iter().rfind(|(name, _)| name == "TMPDIR").map(|(_, folder)| folder.as_ref());
        let inherited = own.or_else(|| environment::find(caller, "TMPDIR"));
        match run_as {
            None => self.spares.take_or_create(inherited),
            Some(_) => acting_as(run_as, || tmpdir::create(inherited)).unwrap_or_default(),
        }
    }

    /// The user of a scratch is charged for what it writes there, so the limits above it make room for that.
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

    fn spawn(
        &mut self,
        step: StepId,
        launch: Arc<Launch>,
        common: &Common,
        files: &Files,
    ) -> Result<Running, NotStarted> {
        let text_file =
            common.text_folder.map(|folder| folder.join(format!(".highwater-step-{}", step.position)));
        let (argv, text) = steps::command(&launch, common.input_paths, text_file.as_deref());
        if let Some((file, text)) = text_file.zip(text) {
            let written = acting_as(common.run_as, || std::fs::write(file, text)).flatten();
            written.map_err(|error| {
                NotStarted::node_trouble(format!("its list of paths cannot be written: {error}"))
            })?;
        }
        let entry = self.ledger.entry(step).ok_or_else(|| NotStarted::node_trouble("it was not admitted"))?;
        let (cap, committed) = (entry.cap, entry.committed);
        // Under a shared cap an attempt is sure of the whole stage's memory, but only together with the others.
        let is_shared = matches!(launch.cap, Cap::Shared { max: None });
        let allowance = launch.sizing.allowance.unwrap_or(committed);
        let Common { run_as, workdir, tmpdir, scratch, secrets, devices, output, .. } = *common;
        let caller = launch.caller.as_deref().unwrap_or(&self.settings.inherited);
        let memory = if is_shared { launch.reservation } else { committed };
        let variable = |name: &str| environment::of_task(caller, &launch, secrets, name);
        let plan_jvms = || Jvms::new(&launch, memory, workdir, variable);
        let jvms =
            launch.jvm.then(|| acting_as(run_as, plan_jvms)).transpose().map_err(NotStarted::node_trouble)?;
        let (parent, cgroup) = self.make_cgroup(step, &launch, cap)?;
        let caller = launch.caller.as_deref().unwrap_or(&self.settings.inherited);
        let additions = environment::Additions {
            node: &self.settings.node,
            memory: allowance,
            workdir,
            tmpdir,
            scratch,
            secrets,
            devices,
            run_as,
            jvms: jvms.as_ref(),
        };
        let started = Instant::now();
        let spawned = self.spawner.spawn(Plan {
            argv: &argv,
            environment: environment::build(caller, &launch, &additions),
            workdir,
            caller,
            output: output.as_fd(),
            files,
            cgroup: cgroup.as_ref(),
            run_as,
        });
        let leader = match spawned {
            Ok(leader) => leader,
            Err(mut failure) => {
                // The kernel then gives errors such as "argument list too long", and counts no kill.
                if cgroup.is_some() && cap < Bytes::mib(1) {
                    failure.reason += &format!(". Its cap of {cap} may be too small to start any program");
                }
                self.tree.iter_mut().zip([cgroup]).for_each(|(tree, cgroup)| tree.release(parent, cgroup));
                return Err(failure);
            }
        };

        let cleanup = CleanupEntry::new(tmpdir.map(Into::into), run_as, cgroup.is_none().then_some(leader));
        self.journal.note(&cleanup);
        let own_limit = OwnLimit::new(allowance, cgroup.as_ref().map(|_| cap));
        let meter = Meter::new(cgroup, leader, scratch, &launch);
        let mut running = Running::new(self.next_serial(), launch, parent, leader, started, meter, cleanup);
        (running.jvms, running.own_limit) = (jvms, own_limit);
        Ok(running)
    }
}
