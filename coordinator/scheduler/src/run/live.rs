//! All live runs. Any mutable access marks a run as changed, so dispatch cannot miss a change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Index;

use highwater_common::api::{Counts, TaskState};
use highwater_common::ids::RunId;
use highwater_common::units::Time;

use super::overlap::Overlaps;
use super::{Blocker, Run};
use crate::kinds::KindsInUse;
use crate::outbox::Outbox;

const LIVE_STATES: [TaskState; 3] = [TaskState::Waiting, TaskState::Queued, TaskState::Running];

#[derive(Default)]
pub struct Runs {
    runs: BTreeMap<RunId, Box<Run>>,
    changed: BTreeSet<RunId>,
    overlaps: Overlaps,
    /// The waiting, queued and running tasks of all runs, and each run's part in those totals.
    totals: Counts,
    counted: HashMap<RunId, Counts>,
}

impl Runs {
    pub fn insert(&mut self, run: Box<Run>) {
        let id = run.id();
        self.runs.insert(id, run);
        self.changed.extend(self.overlaps.add(&self.runs[&id], &self.runs));
        self.changed.insert(id);
    }

    pub fn get(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: RunId) -> Option<&mut Run> {
        let run = self.runs.get_mut(&id)?;
        self.changed.insert(id);
        Some(run)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Run> {
        self.runs.values().map(Box::as_ref)
    }

    pub fn blocker_of(&self, run: &Run) -> Option<Blocker> {
        self.overlaps.blocker_of(run)
    }

    /// Has dispatch look at a run again, because something outside it has changed.
    pub fn revisit(&mut self, id: RunId) {
        self.get_mut(id);
    }

    pub fn revisit_all(&mut self) {
        self.changed.extend(self.runs.keys());
    }

    pub fn changed(&self) -> Vec<RunId> {
        self.changed.iter().copied().collect()
    }

    /// Returns how many tasks of all runs are waiting, queued and running, as of the last dispatch.
    pub fn totals(&self) -> Counts {
        self.totals
    }

    pub fn kinds_in_use(&self) -> KindsInUse<'_> {
        let mut in_use = KindsInUse::default();
        for run in self.iter() {
            in_use.add_run(run.kinds(), run.workflow.kind_prefixes(&run.record.owner));
        }
        in_use
    }

    /// Hands all changes to the outbox, and removes and returns the runs that have ended. The runs that waited for
    /// those count as changed afterwards.
    pub fn store_changes(&mut self, now: Time, outbox: &mut Outbox) -> Vec<Run> {
        let mut ended = Vec::new();
        for id in std::mem::take(&mut self.changed) {
            let Some(run) = self.runs.get_mut(&id) else { continue };
            run.store_changes(now, outbox);
            let (counts, has_ended) = (run.record.counts, run.is_over());
            self.update_totals(id, counts);
            if has_ended && let Some(run) = self.runs.remove(&id) {
                self.counted.remove(&id);
                self.changed.remove(&id);
                self.changed.extend(self.overlaps.remove(&run, &self.runs));
                outbox.announce_end(id);
                ended.push(*run);
            }
        }
        ended
    }

    fn update_totals(&mut self, id: RunId, mut counts: Counts) {
        let mut before = self.counted.insert(id, counts).unwrap_or_default();
        for state in LIVE_STATES {
            *self.totals.of(state) += *counts.of(state);
            *self.totals.of(state) -= *before.of(state);
        }
    }
}

impl Index<RunId> for Runs {
    type Output = Run;

    fn index(&self, id: RunId) -> &Run {
        &self.runs[&id]
    }
}
