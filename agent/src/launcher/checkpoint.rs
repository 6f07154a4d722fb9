//! Signals the attempts that take checkpoints, and says where they keep them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::ids::AttemptId;
use highwater_common::link::Launch;
use nix::sys::signal::{Signal, kill};

use super::verdict::Stop;
use super::{Launcher, steps};
use crate::proc;

/// In the task's working directory, which is what nodes share.
const FOLDERS: &str = ".highwater-checkpoints";
/// All that a checkpoint gets of the time in which the launcher must leave.
const LEAVING_NOTICE: Duration = Duration::from_secs(3);

/// It is the same for every attempt of a task.
pub fn folder(launch: &Launch, workdir: &Path) -> Option<PathBuf> {
    let AttemptId { run, task, .. } = launch.attempt;
    launch.checkpoint.as_ref().map(|_| workdir.join(FOLDERS).join(format!("{run}-{}", task.index())))
}

pub fn discard(launch: &Launch, workdir: &Path) {
    if let Some(folder) = folder(launch, workdir) {
        super::tmpdir::remove(&folder);
        _ = fs::remove_dir(workdir.join(FOLDERS));
    }
}

/// When an attempt is next to be signalled, or ended.
#[derive(Debug, Default)]
pub struct Timetable {
    every: Option<Duration>,
    signalled_at: Option<Instant>,
    ending: Option<(Instant, Stop)>,
}

impl Timetable {
    pub fn due_at(&self, started: Instant) -> Option<Instant> {
        let next_signal = || self.signalled_at.unwrap_or(started).checked_add(self.every?);
        self.ending.map(|(at, _)| at).or_else(next_signal)
    }

    /// A task that has been told to end is signalled no more.
    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Launcher {
    pub(super) fn checkpoint_every(&mut self, attempt: AttemptId, every: Duration) {
        self.accepted.entry(attempt).and_modify(|accepted| accepted.checkpoints.every = Some(every));
    }

    /// Ends an attempt, after the time for a checkpoint if it takes one.
    pub(super) fn suspend(&mut self, attempt: AttemptId, stop: Stop) {
        let is_heard = self.ask_for_checkpoint(attempt);
        let Some(accepted) = self.accepted.get_mut(&attempt) else { return };
        let Some(checkpoint) = accepted.launch.checkpoint.as_ref().filter(|_| is_heard) else {
            return self.stop(attempt, stop);
        };
        let notice =
            if stop == Stop::Leaving { checkpoint.takes.min(LEAVING_NOTICE) } else { checkpoint.takes };
        accepted.checkpoints.ending = Some((Instant::now() + notice, stop));
    }

    pub(super) fn keep_timetables(&mut self, now: Instant) {
        let due = self.accepted.iter_mut().filter_map(|(attempt, accepted)| {
            accepted.checkpoints.due_at(accepted.at).filter(|due| *due <= now)?;
            accepted.checkpoints.signalled_at = Some(now);
            Some((*attempt, accepted.checkpoints.ending))
        });
        for (attempt, ending) in due.collect::<Vec<_>>() {
            match ending {
                Some((_, stop)) => self.stop(attempt, stop),
                None => _ = self.ask_for_checkpoint(attempt),
            }
        }
    }

    /// Signals the processes that have a handler, since it would end any other. Says whether there was one.
    fn ask_for_checkpoint(&mut self, attempt: AttemptId) -> bool {
        let Some(launch) = self.accepted.get(&attempt).map(|accepted| &accepted.launch) else { return false };
        let name = launch.checkpoint.as_ref().and_then(|checkpoint| checkpoint.signal.as_ref());
        let Some(signal) = name.and_then(|name| format!("SIG{name}").parse::<Signal>().ok()) else {
            return false;
        };
        let mut is_heard = false;
        for step in steps::ids(launch) {
            let Some(running) = self.running.get_mut(&step).filter(|running| !running.has_exited()) else {
                continue;
            };
            for pid in running.meter.processes().into_iter().filter(|pid| proc::catches(*pid, signal)) {
                is_heard |= kill(pid, signal).is_ok();
            }
        }
        is_heard
    }
}
