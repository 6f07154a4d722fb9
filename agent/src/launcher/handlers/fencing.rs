//! Fencing: ends an attempt whose task has been started again on another node, before both write the same outputs.
//!
//! A node that is cut off from the coordinator is not told of that. But it still shares a file system with the new
//! attempt, which asks for the outputs by leaving a file among their records.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::ids::AttemptId;

use crate::launcher::finalize::TaskFiles;
use crate::launcher::state::Launcher;
use crate::launcher::verdict::Stop;
use crate::launcher::workers::Done;
use crate::task_user::acting_as;

/// The time between checks. A younger attempt is not checked, since the coordinator replaces one only after a lease
/// has run out.
const INTERVAL: Duration = Duration::from_secs(2);

impl Launcher {
    /// Each folder of records has its own check, and only one at a time. A hung mount thus delays no other folder, and
    /// does not gather threads.
    pub fn check_fencing(&mut self, now: Instant) {
        if now < self.fencing_check_at {
            return;
        }
        self.fencing_check_at = now + INTERVAL;
        let mut by_folder = HashMap::<PathBuf, Vec<_>>::new();
        for (attempt, accepted) in &self.accepted {
            let TaskFiles { outputs: Some(_), records: Some(records), .. } = &accepted.files else {
                continue;
            };
            let Some(started) = &accepted.started else { continue };
            if now - accepted.at >= INTERVAL && !self.folders_in_fencing_check.contains(&records.folder) {
                let check = (*attempt, records.clone(), started.run_as.clone());
                by_folder.entry(records.folder.clone()).or_default().push(check);
            }
        }
        for (folder, mut checks) in by_folder {
            self.folders_in_fencing_check.insert(folder.clone());
            self.workers.run(Box::new(move || {
                checks.retain(|(attempt, records, run_as)| {
                    acting_as(run_as.as_ref(), || records.is_asked_to_end(*attempt)).unwrap_or(false)
                });
                Done::Replaced(folder, checks.into_iter().map(|(attempt, ..)| attempt).collect())
            }));
        }
    }

    pub fn on_replaced(&mut self, folder: &Path, attempts: Vec<AttemptId>) {
        self.folders_in_fencing_check.remove(folder);
        for attempt in attempts {
            self.stop(attempt, Stop::Replaced);
        }
    }
}
