//! Cleans up when the launcher exits, and saves the results that the next launcher must report.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use highwater_common::link::Ended;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::state::Launcher;
use crate::blocking::bounded;

pub const LOCK: &str = "launcher.lock";
pub const HANDOVER: &str = "handover.json";
/// Holds the path of the launcher's cgroups while it runs, for a launcher that has to clean up after it.
pub const CGROUP_NOTE: &str = "launcher.cgroup";

/// What a launcher that exits with nothing running leaves for the next launcher.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub launcher: Uuid,
    pub ended: Vec<Ended>,
}

impl Launcher {
    /// The agent's connection closes last, which tells the agent that the cleanup is complete.
    pub fn exit(mut self) {
        self.spares.clear();
        let has_unfinished = !self.accepted.is_empty();
        if let Some(tree) = self.tree.take() {
            tree.remove();
        }
        for scratch in self.scratches.values() {
            scratch.remove_folder();
        }
        // An agent that has crashed, or is being reloaded, finds its datasets again.
        self.datasets.close(self.shutdown.is_none() && !self.has_lost_state_dir());
        if has_unfinished {
            // Dropping them releases locks and restores hidden files, on file systems that may be hung.
            let unfinished = std::mem::take(&mut self.accepted);
            bounded::call(bounded::TIMEOUT, move || drop(unfinished));
        }
        if self.has_lost_state_dir() {
            return;
        }
        let _ = fs::remove_file(self.state.socket());
        if !has_unfinished {
            _ = fs::remove_file(self.state.path().join(CGROUP_NOTE));
            self.journal.clear();
        }
    }

    /// Saves what the next launcher needs. Returns false if that cannot be written, in which case this launcher must
    /// stay, since the tasks whose results it holds would otherwise run again.
    pub fn hand_over(&mut self) -> bool {
        // After an orderly shutdown no order is on its way here, so the next launcher does not need this one's id.
        if self.has_lost_state_dir() || (self.shutdown.is_some() && self.unacknowledged.is_empty()) {
            return true;
        }
        let Err(error) = self.state.save(HANDOVER, &Handover { launcher: self.id, ended: self.ended() })
        else {
            return true;
        };
        if self.shutdown.is_some_and(|shutdown| shutdown.without_agent) {
            let _ = writeln!(io::stderr(), "the launcher leaves nothing to the next: {error}");
            return true;
        }
        // The launcher waits a limited time for the sake of its id, but without limit for the sake of results.
        if !self.unacknowledged.is_empty() {
            self.wanted_at = Instant::now();
        }
        false
    }

    pub fn has_lost_state_dir(&self) -> bool {
        match (fs::metadata(self.state.path().join(LOCK)), self.lock.metadata()) {
            (Ok(named), Ok(open)) => named.ino() != open.ino(),
            (Err(error), _) => error.kind() == io::ErrorKind::NotFound,
            (Ok(_), Err(_)) => false,
        }
    }
}
