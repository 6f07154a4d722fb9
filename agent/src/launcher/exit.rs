//! Cleans up when the launcher exits, and saves the results that the next launcher must report.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use highwater_common::link::Ended;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::scratch::Scratch;

use super::state::Launcher;
use crate::blocking::bounded;

pub const LOCK: &str = "launcher.lock";
pub const HANDOVER: &str = "handover.json";

/// What a launcher that exits with nothing running leaves to the next.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub launcher: Uuid,
    pub ended: Vec<Ended>,
}

impl Launcher {
    /// The agent's connection closes last, which tells it that all is cleared up.
    pub fn exit(mut self) {
        self.spares.clear();
        let has_unfinished = !self.accepted.is_empty();
        if let Some(tree) = self.tree.take() {
            tree.remove();
        }
        self.scratches.values().for_each(Scratch::remove_folder);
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
            self.journal.clear();
        }
    }

    /// Writes down what the next launcher needs. Returns false if the disk takes nothing and this one must stay
    /// instead, since tasks whose results it has would otherwise run again.
    pub fn hand_over(&mut self) -> bool {
        // After an orderly departure the coordinator has nothing on its way here that the id would vouch for.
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
        // Its id is worth a limited wait, and its results any wait.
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
