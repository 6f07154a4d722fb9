//! Decides how long to wait for the processes that are still there when a step's first process has exited.
//!
//! Some are still writing the step's results, like the `gzip` in `tee >(gzip > x.gz)`. Others would never end, like
//! a server that was started with `&`. They are told apart by the files that they have open.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::link::{Launch, Notice, Topic};
use nix::unistd::Pid;
use procfs::process::{FDPermissions, FDTarget, Process};

use super::intervals;
use super::reap::Exit;
use crate::proc;

/// The most names of processes that a notice lists.
const MOST_NAMES: usize = 5;

/// The strongest reason that any of the processes gives to wait for them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitReason {
    #[default]
    Nothing,
    /// No process has a file open for writing, but the task has outputs that a process could be about to open.
    LaterOutput,
    /// A process has some file open for writing.
    File,
    /// A declared output is not there yet.
    MissingOutput,
    /// A process reads the rest of a pipe that has no writer left, and so should end by itself.
    Pipe,
    /// A process has a declared output open for writing, or the pipe to the next step. The text names which.
    Output(String),
}

/// What one look at the processes shows.
#[derive(Debug, Default)]
pub struct Observation {
    pub reason: WaitReason,
    /// A thread is running, or waits for a cpu or a disk.
    pub is_busy: bool,
    /// The bytes that the processes have written so far.
    pub written: u64,
}

impl Observation {
    /// Stands in for a look that hangs. The processes are then taken to be waiting for the same file system.
    pub const STUCK: Self = Self { reason: WaitReason::File, is_busy: true, written: 0 };
}

/// What a step writes its results to.
pub struct Targets {
    /// Each declared output's name, and its path without links if it exists.
    pub outputs: Vec<(String, Option<PathBuf>)>,
    /// The inode of the pipe to the next step.
    pub pipe: Option<u64>,
    /// The files that take a job's stdout and stderr, without links. Like the log, they are no reason to wait.
    pub logs: Vec<PathBuf>,
}

impl Targets {
    pub fn new(workdir: &Path, launch: &Launch, pipe: Option<u64>) -> Self {
        let logs = launch.job.iter().flat_map(|job| job.stdout.iter().chain(&job.stderr));
        let logs = logs.filter_map(|name| workdir.join(name).canonicalize().ok()).collect();
        let outputs =
            launch.outputs.iter().map(|name| (name.clone(), workdir.join(name).canonicalize().ok()));
        // In a `pipe`, a missing output may well be for a later step to make.
        Self { outputs: outputs.filter(|(_, path)| pipe.is_none() || path.is_some()).collect(), pipe, logs }
    }

    fn reason_for(&self, file: &Path) -> WaitReason {
        let holds =
            |(_, path): &&(String, Option<PathBuf>)| path.as_ref().is_some_and(|it| file.starts_with(it));
        match self.outputs.iter().find(holds) {
            _ if file.starts_with("/dev") && !file.starts_with("/dev/shm") => WaitReason::Nothing,
            _ if self.logs.iter().any(|log| log == file) => WaitReason::Nothing,
            Some((name, _)) => WaitReason::Output(format!("its output {name}")),
            None => WaitReason::File,
        }
    }
}

pub fn look(processes: &[Pid], targets: &Targets) -> Observation {
    let mut observation = Observation::default();
    if !targets.outputs.is_empty() {
        let is_one_missing = targets.outputs.iter().any(|(_, path)| path.is_none());
        observation.reason = if is_one_missing { WaitReason::MissingOutput } else { WaitReason::LaterOutput };
    }
    let (mut read_pipes, mut written_pipes) = (Vec::new(), HashSet::new());
    for (pid, process) in processes.iter().filter_map(|pid| Some((*pid, Process::new(pid.as_raw()).ok()?))) {
        let mut threads = process.tasks().into_iter().flatten().flatten();
        observation.is_busy |=
            threads.any(|thread| thread.stat().is_ok_and(|stat| matches!(stat.state, 'R' | 'D')));
        observation.written += proc::written(pid).unwrap_or_default().0;
        for open in process.fd().into_iter().flatten().flatten() {
            let is_written = open.mode().contains(FDPermissions::WRITE);
            match open.target {
                FDTarget::Pipe(pipe) if is_written => _ = written_pipes.insert(pipe),
                FDTarget::Pipe(pipe) if open.fd == 0 => read_pipes.push(pipe),
                FDTarget::Path(file) if is_written => {
                    observation.reason = observation.reason.max(targets.reason_for(&file))
                }
                _ => {}
            }
        }
    }
    if read_pipes.iter().any(|pipe| !written_pipes.contains(pipe)) {
        observation.reason = observation.reason.max(WaitReason::Pipe);
    }
    if targets.pipe.is_some_and(|pipe| written_pipes.contains(&pipe)) {
        observation.reason = WaitReason::Output("its pipe to the next step".into());
    }
    observation
}

/// The wait for the other processes of a step whose leader has exited. Pure.
#[derive(Debug)]
pub struct Wait {
    pub exit: Exit,
    pub look_at: Instant,
    since: Instant,
    looked_at: Instant,
    /// The total time for which the processes were seen to be idle.
    idle: Duration,
    written: u64,
}

impl Wait {
    pub fn new(exit: Exit, now: Instant) -> Self {
        Self { exit, look_at: now, since: now, looked_at: now, idle: Duration::ZERO, written: 0 }
    }

    /// Call it at the end of a pause of this length, which counts neither as idle time nor as time waited.
    pub fn leave_out(&mut self, paused: Duration, now: Instant) {
        self.since = (self.since + paused).min(now);
        self.looked_at = (self.looked_at + paused).min(now);
    }

    /// Returns true to go on waiting. A writer may take as long as it is busy, and only its idle time is limited.
    pub fn continues(&mut self, observation: &Observation, grace: Duration, now: Instant) -> bool {
        let has_written = std::mem::replace(&mut self.written, observation.written) != observation.written;
        // The reader of a pipe may be slow without being busy, as when it uploads. Its input is finite.
        if !(observation.is_busy || (has_written && observation.reason == WaitReason::Pipe)) {
            self.idle += now - self.looked_at;
        }
        let waited = now - self.since;
        self.looked_at = now;
        self.look_at = now + intervals::recheck(waited);
        let grace = grace.max(Duration::from_secs(1));
        match &observation.reason {
            // After a failure no result is at stake, but an error message may still be on its way to a file.
            _ if !self.exit.status.success() => self.idle < Duration::from_millis(100) && waited < grace,
            WaitReason::Nothing => self.idle < Duration::from_millis(100) && waited < grace,
            WaitReason::LaterOutput => waited < grace,
            WaitReason::File => self.idle < grace,
            WaitReason::MissingOutput | WaitReason::Pipe | WaitReason::Output(_) => {
                self.idle < grace.saturating_mul(6)
            }
        }
    }
}

/// The processes that were still there when the wait was given up.
#[derive(Debug)]
pub struct Killed {
    /// The processes' names, such as "`sleep` (2), `tail`".
    names: String,
    reason: WaitReason,
}

impl Killed {
    pub fn new(processes: &[Pid], reason: WaitReason) -> Option<Self> {
        let mut counts = BTreeMap::<String, usize>::new();
        for name in processes.iter().filter_map(|pid| proc::name_if_alive(*pid)) {
            *counts.entry(name).or_default() += 1;
        }
        let name = |(name, count): (&String, &usize)| match count {
            1 => format!("`{name}`"),
            _ => format!("`{name}` ({count})"),
        };
        let more = (counts.len() > MOST_NAMES).then(|| "others".to_owned());
        let names: Vec<String> = counts.iter().take(MOST_NAMES).map(name).chain(more).collect();
        (!names.is_empty()).then(|| Self { names: names.join(", "), reason })
    }

    pub fn notice(&self) -> Notice {
        let text = format!("what it left running was killed at its end: {}.", self.names);
        Notice { topic: Topic::KilledProcesses, text }
    }

    /// Returns why the step cannot count as a success, if it cannot.
    pub fn failure_reason(&self) -> Option<String> {
        let WaitReason::Output(target) = &self.reason else { return None };
        Some(format!(
            "exited with status 0, but left a process that kept {target} open and did not finish. End that process \
             in the command, or `wait` for it"
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    use highwater_common::units::Bytes;

    use super::*;

    /// The seconds for which such processes are waited for, up to an hour.
    fn seconds_waited(reason: WaitReason, is_busy: bool, wait_status: i32) -> u64 {
        let status = ExitStatus::from_raw(wait_status);
        let (start, exit) =
            (Instant::now(), Exit { status, cpu_time: Duration::ZERO, max_rss: Bytes::ZERO, faults: 0 });
        let (mut wait, mut now, observation) =
            (Wait::new(exit, start), start, Observation { reason, is_busy, written: 0 });
        while wait.continues(&observation, Duration::from_secs(5), now)
            && now - start < Duration::from_secs(3600)
        {
            now = wait.look_at;
        }
        (now - start).as_secs()
    }

    #[test]
    fn a_busy_writer_is_waited_for_however_long_it_takes_and_an_idle_one_is_not() {
        let output = || WaitReason::Output("x".into());
        assert_eq!(
            [output(), WaitReason::Pipe, WaitReason::File].map(|it| seconds_waited(it, true, 0)),
            [3600; 3]
        );
        assert_eq!(
            [output(), WaitReason::Pipe, WaitReason::File].map(|it| seconds_waited(it, false, 0)),
            [30, 30, 5]
        );
    }

    #[test]
    fn a_process_that_writes_nothing_or_follows_a_failure_has_the_grace_at_most() {
        assert_eq!([true, false].map(|is_busy| seconds_waited(WaitReason::Nothing, is_busy, 0)), [5, 0]);
        assert_eq!([true, false].map(|is_busy| seconds_waited(WaitReason::Pipe, is_busy, 1 << 8)), [5, 0]);
    }
}
