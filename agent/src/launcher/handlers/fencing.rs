//! Ends an attempt whose task has been started again on another node, before both write the same outputs.
//!
//! A node that is cut off from the coordinator is not told of that. But it still shares a file system with the new
//! attempt, which asks for the outputs by leaving a file among their records.

use std::time::{Duration, Instant};

use highwater_common::ids::AttemptId;

use crate::launcher::state::Launcher;
use crate::launcher::verdict::Stop;
use crate::launcher::workers::Done;
use crate::task_user::acting_as;

/// No attempt is given up sooner than this after its start, as that takes a lease.
const INTERVAL: Duration = Duration::from_secs(2);

impl Launcher {
    /// Only one look is under way at a time, so a file system that hangs does not gather threads.
    pub fn check_fencing(&mut self, now: Instant) {
        if self.fencing_check_at.is_none_or(|at| at > now) {
            return;
        }
        let lasting = self.accepted.iter().filter(|(_, accepted)| now - accepted.at >= INTERVAL);
        let watched = lasting.filter_map(|(attempt, accepted)| {
            let records = accepted.found.outputs.as_ref().and(accepted.found.records.clone())?;
            Some((*attempt, records, accepted.started.as_ref()?.remains.run_as.clone()))
        });
        let mut watched: Vec<_> = watched.collect();
        if !watched.is_empty() {
            self.fencing_check_at = None;
            self.workers.run(move || {
                watched.retain(|(attempt, records, run_as)| {
                    acting_as(run_as.as_ref(), || records.is_asked_to_end(*attempt)).unwrap_or(false)
                });
                Done::Replaced(watched.into_iter().map(|(attempt, ..)| attempt).collect())
            });
        }
    }

    pub fn on_replaced(&mut self, attempts: Vec<AttemptId>) {
        self.fencing_check_at = Some(Instant::now() + INTERVAL);
        attempts.into_iter().for_each(|attempt| self.stop(attempt, Stop::Replaced));
    }
}
