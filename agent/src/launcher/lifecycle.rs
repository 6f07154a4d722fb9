//! An attempt's way through the launcher: admitted, prepared, spawned, reaped, cleared and concluded.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use highwater_common::attempt::Outcome;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Cap, End, Ended, Launch};
use highwater_common::units::Bytes;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::Pid;

use super::chores::{self, Done, Prepared};
use super::event_loop::{DEPARTURE_GRACE, Source};
use super::meter::Meter;
use super::monitor::Kernel;
use super::running::{Remains, Running};
use super::spawn::{self, Plan};
use super::trail::Footprint;
use super::verdict::{NotStarted, Stop};
use super::{Accepted, Launcher, devices, environment, scratch, steps, watchdog};
use crate::account::acting_as;
use crate::jvm::{self, Jvms};
use crate::ledger::GroupId;
use crate::logs::LogWriter;
use crate::protocol::Event;

impl Launcher {
    pub(super) fn accept(&mut self, launch: Launch) {
        let attempt = launch.attempt;
        if self.accepted.contains_key(&attempt) || self.unacknowledged.contains_key(&attempt) {
            return;
        }
        if !self.ledger.admit(&launch, &mut Kernel::new(self.tree.as_ref(), &mut self.running)) {
            // The coordinator must learn why along with it, or it would send the attempt straight back.
            self.report_growth();
            return self.publish(attempt, End::Declined);
        }
        let now = Instant::now();
        let launch = Arc::new(launch);
        let accepted = Accepted {
            launch: launch.clone(),
            at: now,
            attempt_seconds: self.count_attempt_seconds(now),
            times_out_at: launch.timeout.and_then(|timeout| now.checked_add(timeout)),
            preparing: true,
        };
        self.accepted.insert(attempt, accepted);

        let caller = launch.caller.as_deref().unwrap_or(&self.settings.inherited);
        let (umask, attach) = (caller.umask, caller.attach.clone().filter(|_| self.settings.attach));
        let user = launch.user.clone().or_else(|| self.settings.task_user.clone());
        if attach.is_some() || user.is_some() || chores::has_files(&launch) {
            let state = self.state.clone();
            self.workers.run(move || {
                Done::Prepared(
                    attempt,
                    chores::prepare(&launch, &state, user.as_deref(), umask, attach.as_deref()),
                )
            });
        } else {
            self.on_chore(Done::Prepared(attempt, Ok(Prepared::default())));
        }
    }

    pub(super) fn on_chore(&mut self, done: Done) {
        match done {
            Done::Prepared(attempt, prepared) => {
                // It may have been stopped meanwhile.
                let Some(accepted) = self.accepted.get_mut(&attempt) else { return };
                accepted.preparing = false;
                let launch = accepted.launch.clone();
                if let Err(failure) = prepared.and_then(|prepared| self.spawn(&launch, prepared)) {
                    self.finish(attempt, failure.into_result(&launch));
                }
            }
            Done::Concluded(attempt, result) => self.finish(attempt, *result),
        }
    }

    fn spawn(&mut self, launch: &Launch, prepared: Prepared) -> Result<(), NotStarted> {
        let Prepared { account, secrets, found, input_paths, attached } = prepared;
        let Some(entry) = self.ledger.entry(launch.attempt) else { return Ok(()) };
        let (cap, group, sure_of) = (entry.cap, entry.group, entry.committed);
        let caller = launch.caller.as_deref().unwrap_or(&self.settings.inherited);
        let workdir = self.state.workdir(launch.attempt.run, &launch.workdir);
        self.spawned += 1;
        let serial = self.spawned;

        // A program that opens /dev/stdout by name must own the pipe.
        let (output, output_writer) =
            acting_as(account.as_ref(), io::pipe).flatten().map_err(NotStarted::node_trouble)?;
        let (connection, files) = attached.unzip();
        fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .and_then(|_| Source::Output(serial).watch(&self.epoll, &output))
            .and_then(|()| connection.iter().try_for_each(|it| Source::Caller(serial).watch(&self.epoll, it)))
            .map_err(NotStarted::node_trouble)?;

        let tree = self.tree.as_mut();
        let cgroup = tree.map(|tree| tree.add(launch.attempt, cap, group, self.ledger.group_cap(group)));
        let cgroup = cgroup.transpose().map_err(NotStarted::node_trouble)?;
        let own_tmpdir = connection.is_some() || launch.env.iter().any(|(name, _)| name == "TMPDIR");
        let own_tmpdir = own_tmpdir && launch.wrap.sandbox.is_none();
        let inherited = environment::find(caller, "TMPDIR");
        let scratch = match &account {
            _ if own_tmpdir => None,
            None => self.spares.take_or_create(inherited),
            Some(account) => acting_as(Some(account), || scratch::create(inherited)).unwrap_or_default(),
        };
        // Under a shared cap an attempt is sure of the whole stage's memory, but only together with the others.
        let is_shared = matches!(launch.cap, Cap::Shared { max: None });
        let jvms = launch.jvm.then(|| Jvms::new(if is_shared { launch.reservation } else { sure_of }));
        let given = self.devices.assign(launch.attempt, &launch.resources, &self.settings.devices);
        // On a user's own machine, a task that declares no GPU keeps those of its caller.
        let devices = devices::variables(given, &self.settings.devices, !self.settings.attach);
        let additions = environment::Additions {
            node: &self.settings.node,
            memory: sure_of,
            workdir: &workdir,
            scratch: scratch.as_deref(),
            secrets: &secrets,
            devices: &devices,
            account: account.as_ref(),
            jvms: jvms.as_ref(),
        };
        let started = Instant::now();
        let spawned = self.spawner.spawn(Plan {
            argv: &steps::command(launch, &input_paths),
            environment: environment::build(caller, launch, &additions),
            workdir: &workdir,
            umask: caller.umask,
            output: output_writer.into(),
            files: files.unwrap_or_default(),
            cgroup: cgroup.as_ref(),
            account: account.as_ref(),
        });
        let leader = match spawned {
            Ok(leader) => leader,
            Err(mut failure) => {
                // The kernel then gives errors such as "argument list too long", and counts no kill.
                if cgroup.is_some() && cap < Bytes::mib(1) {
                    failure.reason += &format!(". Its cap of {cap} may be too small to start any program");
                }
                scratch.iter().for_each(|folder| _ = acting_as(account.as_ref(), || scratch::remove(folder)));
                self.tree.iter_mut().zip([cgroup]).for_each(|(tree, cgroup)| tree.release(group, cgroup));
                return Err(failure);
            }
        };

        let footprint = Footprint::new(scratch, account.as_ref(), cgroup.is_none().then_some(leader));
        self.trail.note(&footprint);
        let remains = Remains {
            log: LogWriter::new(self.state.logs(launch.attempt.run), launch.attempt),
            found,
            account,
        };
        let mut running =
            Running::new(serial, leader, started, Meter::new(cgroup, leader), footprint, remains);
        (running.output, running.caller, running.jvms) = (Some(output), connection, jvms);
        self.running.insert(launch.attempt, running);
        self.plan_glance(started);
        Ok(())
    }

    pub(super) fn stop(&mut self, attempt: AttemptId, stop: Stop) {
        let Some(accepted) = self.accepted.get(&attempt) else { return };
        let grace = match stop {
            Stop::Leaving => accepted.launch.grace.min(DEPARTURE_GRACE),
            _ => accepted.launch.grace,
        };
        if let Some(running) = self.running.get_mut(&attempt) {
            running.stop(stop, grace, Instant::now());
        } else if accepted.preparing {
            let result = NotStarted::from(stop).into_result(&accepted.launch);
            self.finish(attempt, result);
        }
    }

    /// The launcher is a subreaper, so besides leaders it reaps what they leave behind.
    pub(super) fn reap(&mut self) {
        while let Some((pid, exit)) = spawn::reap_one() {
            let led =
                self.running.values_mut().find(|running| running.leader == pid && !running.has_exited());
            if let Some(running) = led {
                running.on_exit(exit, Instant::now());
            }
        }
        self.clear(Instant::now());
    }

    /// Kills attempts whose grace is over, and looks again at those that have processes left.
    pub(super) fn press_stops(&mut self, now: Instant) {
        let mut clearing = false;
        for running in self.running.values_mut() {
            clearing |= running.press(now);
        }
        if clearing {
            self.clear(now);
        }
    }

    /// Ends what the leaders that have exited left behind, and concludes each attempt that has no process.
    fn clear(&mut self, now: Instant) {
        if self.tree.is_none() && self.running.values().any(Running::has_exited) {
            let leaders = self.running.values().filter(|running| !running.has_exited());
            let strays = watchdog::strays(&leaders.map(|running| running.leader).collect::<Vec<Pid>>());
            let exited = self.running.values_mut().filter(|running| running.has_exited());
            watchdog::assign(&strays, exited.filter_map(|running| running.meter.strays()).collect());
        }
        let cleared = self.running.extract_if(|_, running| running.has_exited() && running.clear(now));
        for (attempt, running) in cleared.collect::<Vec<_>>() {
            self.conclude(attempt, running);
        }
    }

    fn conclude(&mut self, attempt: AttemptId, mut running: Running) {
        let (Some(accepted), Some(entry)) = (self.accepted.get(&attempt), self.ledger.entry(attempt)) else {
            return;
        };
        let launch = accepted.launch.clone();
        running.drain_to_end(&mut self.buffer);
        let mut result = running.result(entry.cap, matches!(launch.cap, Cap::Shared { .. }));
        let account = running.remains.account.as_ref();
        if let Some(jvms) =
            running.jvms.take().filter(|_| result.peak.is_none_or(|peak| peak >= jvm::SMALLEST))
        {
            let log = running.remains.log.tail().unwrap_or_default();
            _ = acting_as(account, || jvms.complete(&mut result, &launch, &log, Instant::now()));
        }
        self.monitor.expect_residue(attempt, running.meter.shmem_left());
        if let Some(tree) = &mut self.tree {
            tree.release(GroupId::of(&launch), running.meter.into_cgroup());
        }
        let reusable = running.footprint.scratch.as_deref().filter(|_| account.is_none());
        if let Some(spare) = reusable.and_then(|folder| self.spares.keep(folder)) {
            self.trail.note(&Footprint::new(Some(spare), None, None));
            running.footprint.scratch = None;
        }
        let is_not_empty =
            |folder: &PathBuf| acting_as(account, || std::fs::remove_dir(folder)).flatten().is_err();
        let scratch = running.footprint.scratch.filter(is_not_empty);
        if scratch.is_none() && launch.outputs.is_empty() {
            running.remains.complete(&mut result);
            return self.finish(attempt, result);
        }
        let workdir = self.state.workdir(attempt.run, &launch.workdir);
        let remains = running.remains;
        self.workers.run(move || {
            let mut result = result.clone();
            let inspected = acting_as(remains.account.as_ref(), || {
                scratch.iter().for_each(|folder| scratch::remove(folder));
                chores::inspect_outputs(&launch, &workdir, &remains.found, &mut result);
            });
            if let Err(error) = inspected {
                (result.outcome, result.reason) = (Outcome::Lost, Some(error.to_string()));
            }
            remains.complete(&mut result);
            Done::Concluded(attempt, Box::new(result))
        });
    }

    /// Frees the attempt's memory, and makes its result known.
    fn finish(&mut self, attempt: AttemptId, mut result: AttemptResult) {
        let now = Instant::now();
        let attempt_seconds = self.count_attempt_seconds(now);
        let Some(accepted) = self.accepted.remove(&attempt) else { return };
        let seconds = (now - accepted.at).as_secs_f64().max(f64::MIN_POSITIVE);
        let others = (attempt_seconds - accepted.attempt_seconds) / seconds - 1.0;
        result.co_running = (others.max(0.0) * 1000.0).round() / 1000.0;
        result.reserved = accepted.launch.reservation;
        if let (Outcome::Lost, None, Some(reason)) = (result.outcome, self.departure, &result.reason) {
            self.peer.send(&Event::Warning(format!("{} {reason}", accepted.launch.task_name)));
        }
        self.ledger.release(attempt);
        self.devices.release(attempt);
        self.on_release(attempt, now);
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
