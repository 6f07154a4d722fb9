//! Adds up what an attempt's JVMs did, and works out what it needed and how it ended. Pure.

use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::jvm::{JvmUsage, reservation_for, reservation_leaving, wants_heap};
use highwater_common::link::{AttemptResult, Launch};
use highwater_common::spark;
use highwater_common::units::Bytes;

use super::counters::Counters;
use super::live_set::LiveSet;
use super::options;

/// A heap whose collector paused the program for less of its life than this was large enough.
const EASY_GC_SHARE: f64 = 0.05;
/// A collector's tables grow with its heap, to about this many times its size in all.
const WITH_TABLES: f64 = 1.06;

/// One JVM's samples.
#[derive(Debug, Default)]
pub struct Heap {
    pub last: Counters,
    live: LiveSet,
    peak: Bytes,
    most_committed: Bytes,
}

impl Heap {
    pub fn add(&mut self, counters: Counters) {
        self.live.add(&counters);
        self.peak = self.peak.max(counters.used);
        self.most_committed = self.most_committed.max(counters.committed);
        self.last = counters;
    }

    /// How much of its process's memory would shrink with the heap. Pages that a collector has given up may
    /// stay resident for a while, so the most that it ever had counts.
    pub fn part_of(&self, resident: Bytes) -> Bytes {
        self.most_committed.times(WITH_TABLES).min(resident - self.last.metaspace)
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    /// What the attempt's JVMs were told that they have.
    pub memory: Bytes,
    /// All that the attempt has, if it runs a Spark driver. That is given our heap by an option of its own.
    with_driver: Option<Bytes>,
    /// Of the JVM with the most that is live.
    largest: Option<JvmUsage>,
    /// The option by which that one was given its heap, if it was.
    own_limit: Option<String>,
    /// The heap that would have done for each that got ours.
    enough: Option<Bytes>,
    gc_time: Duration,
    /// The most that was in use beside a heap of ours, without one, and in all.
    beside: Bytes,
    apart: Bytes,
    sampled: Bytes,
}

impl Tally {
    pub fn new(memory: Bytes) -> Self {
        Self { memory, ..Self::default() }
    }

    pub fn for_driver(reservation: Bytes) -> Self {
        Self { with_driver: Some(reservation), ..Self::new(spark::jvm_memory(reservation)) }
    }

    pub fn is_ours(&self, heap: &Heap) -> bool {
        (self.with_driver.is_some() || options::own_limit(&heap.last.options).is_none())
            && options::is_ours(heap.last.max, self.memory)
    }

    /// `in_heap` is the part of the attempt's `need` that is the largest heap of ours, if one is running.
    pub fn add_sample(&mut self, need: Bytes, in_heap: Option<Bytes>) {
        self.sampled = self.sampled.max(need);
        match in_heap {
            Some(heap) => self.beside = self.beside.max(need - heap),
            None => self.apart = self.apart.max(need),
        }
    }

    pub fn add_ended(&mut self, heap: &Heap, age: Duration) {
        let Counters { max, metaspace, gc_time, options, .. } = &heap.last;
        let (live_bytes, heap_is_learned) = (heap.live.estimate().min(*max), self.is_ours(heap));
        self.gc_time = self.gc_time.saturating_add(*gc_time);
        if heap_is_learned {
            let most = if *gc_time < age.mul_f64(EASY_GC_SHARE) { *max } else { Bytes::MAX };
            self.enough = self.enough.max(Some(heap.live.enough().min(most)));
        }
        if self.largest.is_none_or(|largest| largest.live_bytes < live_bytes) {
            self.own_limit = options::own_limit(options).map(String::from);
            self.largest = Some(JvmUsage {
                heap_max_bytes: *max,
                heap_peak_bytes: heap.peak,
                live_bytes,
                metaspace_bytes: *metaspace,
                gc_time_s: 0.0,
                heap_is_learned,
            });
        }
    }

    /// The reservation that gives a heap that is enough, and room for all else.
    fn need(&self, peak: Bytes) -> Option<Bytes> {
        // A heap does not rise and fall between two samples, so a spike was something else.
        let spike = if peak > self.sampled.times(1.25) { peak } else { Bytes::ZERO };
        let aside = self.with_driver.map_or(Bytes::ZERO, |_| spark::DRIVER_OVERHEAD);
        let for_the_rest =
            (reservation_leaving(self.beside - aside) + aside).min(peak).max(self.apart).max(spike);
        Some((reservation_for(self.enough?) + aside).max(for_the_rest))
    }

    /// `marked`: a JVM has said that it threw an `OutOfMemoryError`. `log` is the end of the attempt's log.
    pub fn complete(&self, result: &mut AttemptResult, launch: &Launch, marked: bool, log: &str) {
        result.jvm = self.largest.map(|usage| JvmUsage { gc_time_s: self.gc_time.as_secs_f64(), ..usage });
        let was_ended_for_it = marked && result.outcome == Outcome::OutOfMemory;
        if !was_ended_for_it && !matches!(result.outcome, Outcome::Succeeded | Outcome::Failed) {
            return;
        }
        let has_failed = result.outcome == Outcome::Failed && result.jvm.is_some();
        let (outcome, reason) = match (wants_heap(log), self.own_limit.as_deref()) {
            (says, _) if !(marked || (has_failed && says == Some(true))) => {
                return result.need = result.peak.filter(|_| !has_failed).and_then(|peak| self.need(peak));
            }
            (Some(false), _) => {
                (Outcome::Failed, "threw an OutOfMemoryError that more memory would not mend".into())
            }
            (_, Some(limit)) if options::is_written_in(limit, launch) => (
                Outcome::Failed,
                format!(
                    "ran out of the Java heap that its own {limit} sets. Raise that, or remove it to have it learned"
                ),
            ),
            _ => {
                // A loan does not enlarge a heap.
                (result.cap, result.ran_out_of_heap) = (self.with_driver.or(Some(self.memory)), true);
                let size = result.jvm.map(|jvm| format!(" of {}", jvm.heap_max_bytes)).unwrap_or_default();
                (Outcome::OutOfMemory, format!("ran out of its Java heap{size}"))
            }
        };
        (result.outcome, result.reason) = (outcome, Some(reason));
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::jvm::heap_for;

    use super::*;
    use crate::fixtures::launch;

    /// In MiB, of a JVM that has 100 live and fills 2,000 of the heap that 4 GiB give.
    fn need(beside: u64, afterwards: u64) -> u64 {
        let (mut tally, mut heap) = (Tally::new(Bytes::gib(4)), Heap::default());
        let max = heap_for(Bytes::gib(4));
        heap.add(Counters { used: Bytes::mib(100), max, collections: 5, ..Counters::default() });
        tally.add_sample(Bytes::mib(2000 + beside), Some(Bytes::mib(2000)));
        tally.add_ended(&heap, Duration::from_secs(9));
        tally.add_sample(Bytes::mib(afterwards), None);
        let peak = Some(Bytes::mib(2000 + beside));
        let mut result = AttemptResult { peak, ..AttemptResult::unmeasured(Outcome::Succeeded, "") };
        tally.complete(&mut result, &launch(1), false, "");
        result.need.unwrap().0 >> 20
    }

    #[test]
    fn the_need_follows_the_live_set_but_keeps_room_for_what_is_not_heap() {
        assert_eq!(need(50, 0), 236);
        assert_eq!(need(50, 900), 900);
        assert_eq!(need(1500, 0), 3500);
    }

    #[test]
    fn the_heap_that_a_spark_driver_is_started_with_counts_as_learned() {
        let (reservation, mut heap) = (Bytes::gib(2), Heap::default());
        let max = spark::driver_heap(reservation);
        heap.add(Counters { max, options: format!("-Xmx{}m", max.0 >> 20), ..Counters::default() });
        assert!(Tally::for_driver(reservation).is_ours(&heap));
        assert!(!Tally::new(spark::jvm_memory(reservation)).is_ours(&heap));
    }
}
