//! Keeps the predictor's models of the kinds that live runs use, and of a bounded number of others.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use highwater_common::history::Kind;
use highwater_predictor::Predictor;

use super::cold_start::ColdStarts;

/// This many models that no live run uses are kept, so that the next run of one need not read its history again.
const MOST_IDLE_MODELS: usize = 128;

#[derive(Default)]
pub struct Kinds {
    pub predictor: Predictor,
    pub cold_starts: ColdStarts,
    /// How many kinds the runs had that have ended since the last sweep.
    released: usize,
    /// How many models the last sweep kept, and how many kinds of live runs it had to look at.
    kept_by_sweep: usize,
    cost_of_sweep: usize,
}

/// The kinds of the live runs.
#[derive(Default)]
pub struct KindsInUse<'a> {
    exact: HashSet<&'a Kind>,
    /// How the names start of kinds that the runs may come to have.
    prefixes: HashSet<Kind>,
    prefix_lengths: BTreeSet<usize>,
    visited: usize,
}

impl<'a> KindsInUse<'a> {
    pub fn add_run(&mut self, kinds: impl ExactSizeIterator<Item = &'a Kind>, prefixes: BTreeSet<Kind>) {
        self.visited += kinds.len();
        self.exact.extend(kinds);
        self.prefix_lengths.extend(prefixes.iter().map(|prefix| prefix.name.len()));
        self.prefixes.extend(prefixes);
    }

    fn contains(&self, kind: &Kind) -> bool {
        let is_prefix =
            |name: &str| self.prefixes.contains(&Kind { owner: kind.owner.clone(), name: name.into() });
        self.exact.contains(kind)
            || self.prefix_lengths.iter().filter_map(|length| kind.name.get(..*length)).any(is_prefix)
    }
}

impl Kinds {
    /// Call this when a run with this many kinds has ended. A sweep looks at every live run, so it is put off until
    /// enough may have become idle to pay for that.
    pub fn on_run_ended<'a>(&mut self, kinds: usize, in_use: impl FnOnce() -> KindsInUse<'a>) {
        self.released += kinds;
        let added = self.predictor.model_count().saturating_sub(self.kept_by_sweep);
        if 2 * self.released + added > MOST_IDLE_MODELS + self.cost_of_sweep {
            self.sweep(&in_use());
        }
    }

    /// Drops the idle models, but for those that were revised last.
    fn sweep(&mut self, in_use: &KindsInUse) {
        let mut idle: Vec<Kind> =
            self.predictor.kinds().filter(|kind| !in_use.contains(kind)).cloned().collect();
        idle.sort_by_cached_key(|kind| Reverse(self.predictor.revision(kind)));
        for kind in idle.iter().skip(MOST_IDLE_MODELS) {
            self.predictor.unload(kind);
        }
        self.released = 0;
        self.kept_by_sweep = self.predictor.model_count();
        self.cost_of_sweep = in_use.visited;
    }
}
