//! Where a task keeps its checkpoints, and when it is next signalled to take one.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::ids::AttemptId;
use highwater_common::link::{CHECKPOINTS_FOLDER, Launch, Publishing};

use super::verdict::Stop;

/// Returns the checkpoint folder, which is the same for every attempt of a task.
pub fn folder(launch: &Launch, workdir: &Path) -> Option<PathBuf> {
    let AttemptId { run, task, .. } = launch.attempt;
    let generation = launch.publishing.as_ref().map_or(0, |publishing| publishing.generation);
    launch.checkpoint.as_ref().map(|_| workdir.join(Publishing::checkpoint_folder(run, task, generation)))
}

pub fn discard(launch: &Launch, workdir: &Path) {
    if let Some(folder) = folder(launch, workdir) {
        super::tmpdir::remove(&folder);
        _ = fs::remove_dir(workdir.join(CHECKPOINTS_FOLDER));
    }
}

/// When an attempt is next to be signalled, or ended.
#[derive(Debug, Default)]
pub struct Schedule {
    pub every: Option<Duration>,
    pub signalled_at: Option<Instant>,
    pub ending: Option<(Instant, Stop)>,
}

impl Schedule {
    pub fn due_at(&self, started: Instant) -> Option<Instant> {
        let next_signal = || self.signalled_at.unwrap_or(started).checked_add(self.every?);
        self.ending.map(|(at, _)| at).or_else(next_signal)
    }

    /// A task that has been told to end is signalled no more.
    pub fn clear(&mut self) {
        *self = Self::default();
    }
}
