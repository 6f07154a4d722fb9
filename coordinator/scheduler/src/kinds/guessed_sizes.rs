//! Remembers which runs have sized a task of a kind with no history. A run that waits for room is otherwise not looked
//! at again until enough has come free for that size, though another run may have shown that less will do.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use highwater_common::history::Kind;
use highwater_common::ids::RunId;

/// Past this many entries all are dropped, since some are of kinds that are never measured. A run whose entry is lost
/// is still sized again at its next turn.
const MOST_ENTRIES: usize = 16_384;

#[derive(Debug, Default)]
pub struct GuessedSizes {
    /// Kinds are kept as hashes. If two share one, a run is merely looked at once too often.
    runs_by_kind: HashMap<u64, BTreeSet<RunId>>,
    entries: usize,
    outdated: BTreeSet<RunId>,
}

impl GuessedSizes {
    pub fn note(&mut self, kind: &Kind, run: RunId) {
        if self.entries >= MOST_ENTRIES {
            self.runs_by_kind.clear();
            self.entries = 0;
        }
        self.entries += usize::from(self.runs_by_kind.entry(hash(kind)).or_default().insert(run));
    }

    pub fn has_any_of(&self, kind: &Kind) -> bool {
        self.runs_by_kind.contains_key(&hash(kind))
    }

    /// Call this when the kind's tasks may have become smaller.
    pub fn outdate(&mut self, kind: &Kind) {
        let runs = self.runs_by_kind.remove(&hash(kind)).unwrap_or_default();
        self.entries -= runs.len();
        self.outdated.extend(runs);
    }

    /// Returns the runs whose tasks must be sized again. Some of them may have ended.
    pub fn take_outdated(&mut self) -> BTreeSet<RunId> {
        std::mem::take(&mut self.outdated)
    }
}

fn hash(kind: &Kind) -> u64 {
    let mut hasher = DefaultHasher::new();
    kind.hash(&mut hasher);
    hasher.finish()
}
