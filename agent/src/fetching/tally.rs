//! What the threads of one fetch learn about its sources: their speed, their faults and their bad copies.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use highwater_common::ids::NodeName;
use highwater_common::link::{BadCopy, Transfer};
use highwater_common::units::Bytes;

/// A source is a node, or with `None` the coordinator.
type Source = Option<NodeName>;

#[derive(Default)]
struct Figures {
    bytes: Bytes,
    /// The time during which at least one transfer was going on, without the present stretch.
    time: Duration,
    /// How many are going on, and since when some have been.
    busy: Option<(usize, Instant)>,
    /// Why it is not called again in this fetch.
    unreachable: Option<String>,
}

#[derive(Default)]
pub struct Tally {
    sources: Mutex<BTreeMap<Source, Figures>>,
    bad_copies: Mutex<Vec<BadCopy>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tally {
    pub fn begin(&self, source: &Source) {
        lock(&self.sources).entry(source.clone()).or_default().busy.get_or_insert((0, Instant::now())).0 += 1;
    }

    pub fn end(&self, source: &Source, bytes: Bytes) {
        let mut sources = lock(&self.sources);
        let Some(figures) = sources.get_mut(source) else { return };
        figures.bytes += bytes;
        match figures.busy.take() {
            Some((1, since)) => figures.time += since.elapsed(),
            busy => figures.busy = busy.map(|(count, since)| (count - 1, since)),
        }
    }

    pub fn note_unreachable(&self, source: &Source, cause: String) {
        lock(&self.sources).entry(source.clone()).or_default().unreachable = Some(cause);
    }

    pub fn why_unreachable(&self, source: &Source) -> Option<String> {
        lock(&self.sources).get(source)?.unreachable.clone()
    }

    pub fn note_bad_copy(&self, copy: BadCopy) {
        lock(&self.bad_copies).push(copy);
    }

    pub fn bad_copies(&self) -> Vec<BadCopy> {
        lock(&self.bad_copies).clone()
    }

    pub fn transfers(&self) -> Vec<Transfer> {
        let sources = lock(&self.sources);
        let used = sources.iter().filter(|(_, figures)| figures.bytes > Bytes::ZERO);
        used.map(|(from, it)| Transfer { from: from.clone(), bytes: it.bytes, time: it.time }).collect()
    }
}
