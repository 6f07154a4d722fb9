//! How many attempts may start at once, so that the store keeps up and other events get their turn.

use std::collections::VecDeque;

use crate::outbox::Batch;

/// The most starts in one batch. Waiting events are handled between batches.
const MOST_IN_BATCH: usize = 128;
/// The most starts that are not on disk. Without a bound, records would pile up before a slower store.
const MOST_UNSTORED: usize = 1024;

#[derive(Debug, Default)]
pub struct Throttle {
    batches: VecDeque<(Batch, usize)>,
    unstored: usize,
}

impl Throttle {
    /// Returns how many attempts the next batch may start.
    pub fn allowance(&self) -> usize {
        MOST_UNSTORED.saturating_sub(self.unstored).min(MOST_IN_BATCH)
    }

    /// Whether the store should not wait for more writes to gather.
    pub fn is_pressing(&self) -> bool {
        self.unstored > MOST_UNSTORED / 2
    }

    pub fn on_started(&mut self, batch: Batch, starts: usize) {
        if starts > 0 {
            self.batches.push_back((batch, starts));
        }
        self.unstored += starts;
    }

    pub fn on_stored(&mut self, batch: Batch) {
        while let Some(&(_, starts)) = self.batches.front().filter(|(first, _)| *first <= batch) {
            self.batches.pop_front();
            self.unstored -= starts;
        }
    }
}
