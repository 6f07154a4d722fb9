//! Estimates how much of a heap is live, from samples of its counters. Pure.
//!
//! What has outlived a collection is an upper bound, but garbage piles up in it until the old generation is
//! collected, and the larger the heap, the later that is. The low points after those cycles are nearer the truth.

use std::mem::replace;

use highwater_common::units::Bytes;

use super::counters::Counters;

/// Cycles that are fewer than this many samples apart count as one, so that each has a low point.
const SAMPLES_PER_CYCLE: u32 = 8;
/// A collector with less room than this many times the live set spends too much of its time collecting.
const ROOM: f64 = 2.0;
/// The factor for data that may or may not be live. It leaves enough room to run in, but so little that a collection
/// will show what is live.
const ROOM_IN_DOUBT: f64 = 1.25;
const SMALLEST_HEAP: Bytes = Bytes::mib(32);

/// The samples since the old generation was last collected.
#[derive(Clone, Copy, Debug)]
struct Cycle {
    high: Bytes,
    low: Bytes,
    samples: u32,
}

#[derive(Debug, Default)]
pub struct LiveSet {
    /// The most that was ever in use outside eden.
    retained: Bytes,
    retained_before_collection: Bytes,
    /// The highest low point of the cycles that are over.
    highest_low: Bytes,
    /// The most that one cycle has shown to be garbage.
    reclaimed: Bytes,
    cycle: Option<Cycle>,
    /// The fullest that eden has been since the last collection.
    eden: Bytes,
    last: Bytes,
    collections: u64,
    old_cycles: u64,
}

impl LiveSet {
    pub fn add(&mut self, counters: &Counters) {
        let retained = counters.used - counters.eden;
        let before = replace(&mut self.last, retained);
        if replace(&mut self.collections, counters.collections) != counters.collections {
            self.eden = Bytes::ZERO;
            self.retained_before_collection = self.retained;
        }
        self.eden = self.eden.max(counters.eden);
        self.retained = self.retained.max(retained);
        if replace(&mut self.old_cycles, counters.old_cycles) != counters.old_cycles {
            let over = self.cycle.take_if(|cycle| cycle.samples >= SAMPLES_PER_CYCLE);
            self.highest_low = self.highest_low.max(over.map_or(Bytes::ZERO, |cycle| cycle.low));
            self.cycle.get_or_insert(Cycle { high: before, low: retained, samples: 0 });
        }
        if let Some(cycle) = &mut self.cycle {
            *cycle = Cycle {
                high: cycle.high.max(retained),
                low: cycle.low.min(retained),
                samples: cycle.samples + 1,
            };
            self.reclaimed = self.reclaimed.max(cycle.high - retained);
        }
    }

    /// Returns what has survived a collection of the old generation. A cycle that has only just begun does not count,
    /// since it has not freed its garbage yet.
    fn proven(&self) -> Bytes {
        let open = self.cycle.filter(|cycle| cycle.samples >= SAMPLES_PER_CYCLE);
        self.highest_low.max(open.map_or(Bytes::ZERO, |cycle| cycle.low))
    }

    /// Returns everything that could be live, less the garbage that the program is known to pile up.
    fn in_doubt(&self) -> Bytes {
        let (retained, before) = (self.retained, self.retained_before_collection);
        // Count as much of the last eden as would survive if the program went on growing.
        let unseen = if self.collections == 0 { self.eden } else { (retained - before).times(2.0) };
        let bound = retained + unseen.min(self.eden);
        // What a cycle freed may have been a large phase that had just ended, so half of the bound stays.
        (bound - self.reclaimed).max(bound.times(0.5))
    }

    pub fn estimate(&self) -> Bytes {
        self.proven().max(self.in_doubt())
    }

    /// Returns a heap size that would have been enough.
    pub fn enough(&self) -> Bytes {
        self.proven().times(ROOM).max(self.in_doubt().times(ROOM_IN_DOUBT)).max(SMALLEST_HEAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In MiB: what is retained, and eden; then the collections, and the old cycles.
    fn estimate(samples: impl IntoIterator<Item = [u64; 4]>) -> u64 {
        let mut live = LiveSet::default();
        for [retained, eden, collections, old_cycles] in samples {
            let (used, eden) = (Bytes::mib(retained + eden), Bytes::mib(eden));
            live.add(&Counters { used, eden, collections, old_cycles, ..Counters::default() });
        }
        live.estimate().0 >> 20
    }

    #[test]
    fn short_lived_garbage_does_not_count() {
        assert_eq!(estimate((1..50).map(|n| [100, n * 700 % 2000, n, 0])), 100);
    }

    #[test]
    fn garbage_that_piles_up_between_cycles_does_not_count() {
        assert_eq!(estimate((0..50).map(|n| [100 + n % 10 * 10, 0, n, n / 10])), 100);
    }

    #[test]
    fn an_early_cycle_says_nothing_of_what_is_built_after_it() {
        assert_eq!(estimate((0..50).map(|n| [10 + n * 10, 0, n, n.min(1)])), 500);
    }

    #[test]
    fn a_program_that_is_still_growing_counts_its_last_eden() {
        assert_eq!(estimate([[0, 80, 0, 0]]), 80);
        assert_eq!(estimate([[100, 0, 1, 0], [300, 10, 2, 0], [300, 250, 2, 0]]), 550);
    }

    #[test]
    fn a_large_phase_counts_though_a_small_one_follows() {
        assert_eq!(estimate((0..50).map(|n| [if n < 30 { 900 } else { 50 }, 0, n, n / 10])), 900);
    }
}
