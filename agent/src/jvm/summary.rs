//! Adds up what an attempt's JVMs did, and works out what it needed and how it ended. Pure.

use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::jvm::{JvmUsage, reservation_for, reservation_leaving, wants_heap};
use highwater_common::link::{AttemptResult, Launch};
use highwater_common::sizing::OwnHeap;
use highwater_common::spark;
use highwater_common::units::Bytes;

use super::counters::Counters;
use super::live_set::LiveSet;
use super::options::{self, Plan};

/// A heap was large enough if its collector paused the program for less than this share of its life.
const EASY_GC_SHARE: f64 = 0.05;
/// A heap and its collector's tables together take about this many times the heap's size.
const WITH_TABLES: f64 = 1.06;
/// A JVM whose heap is below this share of the largest heap, such as a mere launcher, is not counted.
const SLIGHT_SHARE: f64 = 0.125;

/// One JVM's samples.
#[derive(Debug, Default)]
pub struct Heap {
    pub last: Counters,
    live: LiveSet,
    peak: Bytes,
    most_committed: Bytes,
    resident: Bytes,
    /// `resident` as of the last sample before the latest collection.
    resident_before_collection: Bytes,
}

impl Heap {
    /// `resident` is the memory of the JVM's process, or `None` if the process has exited.
    pub fn add(&mut self, mut counters: Counters, resident: Option<Bytes>) {
        if counters.collections != self.last.collections {
            self.resident_before_collection = self.resident;
        }
        self.resident = resident.unwrap_or(self.resident);
        if let Some(eden) = counters.stale_eden {
            // An eden that has filled once may be full again. Any other memory that the process has gained may be
            // live.
            let (eden, retained) =
                (if counters.collections > 0 { eden } else { Bytes::ZERO }, counters.used - counters.eden);
            let unseen =
                (self.resident - self.resident_before_collection).min(self.resident - retained - eden);
            counters.used = (retained + unseen + eden).min(counters.committed);
            counters.eden = eden.min(counters.used - retained - unseen);
        }
        self.live.add(&counters);
        self.peak = self.peak.max(counters.used);
        self.most_committed = self.most_committed.max(counters.committed);
        self.last = counters;
    }

    /// Returns how much of the process's memory would shrink with the heap. Pages that a collector has given up may
    /// stay resident for a while, so the largest committed size counts.
    pub fn part_of(&self, resident: Bytes) -> Bytes {
        self.most_committed.times(WITH_TABLES).min(resident - self.last.metaspace)
    }
}

#[derive(Debug, Default)]
pub struct Summary {
    pub plan: Plan,
    /// The attempt's reservation, if it runs a Spark driver. A driver gets the learned heap through an option of
    /// Spark's.
    with_driver: Option<Bytes>,
    /// The usage of the JVM that had the most live data.
    largest: Option<JvmUsage>,
    /// The option with which the task set that JVM's heap, if it did.
    own_limit: Option<String>,
    /// A heap size that would have been enough for every JVM that got the learned heap.
    enough: Option<Bytes>,
    gc_time: Duration,
    /// The highest need outside the learned heaps, while there were any.
    beside: Bytes,
    /// The highest need while there was no learned heap.
    apart: Bytes,
    /// The highest need in any sample.
    sampled: Bytes,
    /// The most JVMs with a learned heap that ran at one time.
    at_once: u32,
}

impl Summary {
    pub fn new(plan: Plan) -> Self {
        Self { plan, ..Self::default() }
    }

    pub fn for_driver(plan: Plan, reservation: Bytes) -> Self {
        Self { with_driver: Some(reservation), ..Self::new(plan) }
    }

    pub fn has_any(&self) -> bool {
        self.largest.is_some()
    }

    pub fn is_ours(&self, heap: &Heap) -> bool {
        (self.with_driver.is_some() || self.plan.own_limit(&heap.last.options).is_none())
            && self.plan.is_learned(heap.last.max)
    }

    /// `in_heaps` has the part of the attempt's `need` that each learned heap takes. An entry is `None` for a JVM
    /// that is exiting: it shows no pages, though `need` includes them until they are freed.
    pub fn add_sample(&mut self, need: Bytes, in_heaps: &[Option<Bytes>]) {
        self.sampled = self.sampled.max(need);
        if in_heaps.is_empty() {
            self.apart = self.apart.max(need);
        } else if let Some(all) = in_heaps.iter().copied().sum::<Option<Bytes>>() {
            self.beside = self.beside.max(need - all);
        }
        let slight = in_heaps.iter().flatten().max().map(|largest| largest.times(SLIGHT_SHARE));
        let count = in_heaps.iter().filter(|heap| heap.is_some() && **heap >= slight).count();
        self.at_once = self.at_once.max(u32::try_from(count).unwrap_or(u32::MAX));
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
            self.own_limit = self.plan.own_limit(options).map(String::from);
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

    /// Returns the reservation that gives a large enough heap, and room for everything else.
    fn need(&self, peak: Bytes) -> Option<Bytes> {
        // A heap does not rise and fall between two samples, so a spike was something else.
        let spike = if peak > self.sampled.times(1.25) { peak } else { Bytes::ZERO };
        let aside = self.with_driver.map_or(Bytes::ZERO, |_| spark::DRIVER_OVERHEAD);
        let jvms = f64::from(self.at_once.max(1));
        let leaving_the_rest =
            reservation_leaving((self.beside - aside).times(1.0 / jvms)).times(jvms) + aside;
        let for_the_rest = leaving_the_rest.min(peak).max(self.apart).max(spike);
        Some((reservation_for(self.enough?).times(jvms) + aside).max(for_the_rest))
    }

    /// Adds the JVMs' usage to the result, and corrects its outcome if a heap ran out. `marked` is true if a JVM has
    /// reported an `OutOfMemoryError`. `log` is the end of the attempt's log.
    ///
    /// If the JVM had chosen the heap itself, from its cap or its allowance, this returns the reason and does not set
    /// it. The caller then judges it like any other program that sizes itself.
    pub fn complete(
        &self,
        result: &mut AttemptResult,
        launch: &Launch,
        marked: bool,
        log: &str,
    ) -> Option<String> {
        result.jvm = self.largest.map(|usage| JvmUsage { gc_time_s: self.gc_time.as_secs_f64(), ..usage });
        let counted = Some(self.at_once).filter(|count| *count > 0 && self.with_driver.is_none());
        result.memory_evidence.habits.jvms_at_once = counted;
        let was_ended_for_it = marked && result.outcome == Outcome::OutOfMemory;
        if !was_ended_for_it && !matches!(result.outcome, Outcome::Succeeded | Outcome::Failed) {
            result.memory_evidence.heaps_were_missized =
                result.outcome == Outcome::OutOfMemory && counted > Some(self.plan.jvms);
            return None;
        }
        let has_failed = result.outcome == Outcome::Failed && result.jvm.is_some();
        let size = result.jvm.map(|jvm| format!(" of {}", jvm.heap_max_bytes)).unwrap_or_default();
        let ran_out = format!("ran out of its Java heap{size}");
        let is_learned = result.jvm.map_or(self.plan.learned_heap.is_some(), |jvm| jvm.heap_is_learned);
        let (outcome, reason) = match (wants_heap(log), self.own_limit.as_deref()) {
            (says, _) if !(marked || (has_failed && says == Some(true))) => {
                result.need = result.peak.filter(|_| !has_failed).and_then(|peak| self.need(peak));
                return None;
            }
            (Some(false), _) => {
                (Outcome::Failed, "threw an OutOfMemoryError that more memory would not mend".into())
            }
            (_, Some(limit))
                if launch.sizing.own_heap == OwnHeap::Chosen && options::is_written_in(limit, launch) =>
            {
                (
                    Outcome::Failed,
                    format!(
                        "ran out of the Java heap that its own {limit} sets. Raise that, or remove it to have it learned"
                    ),
                )
            }
            (_, None) if !is_learned => {
                result.memory_evidence.heaps_were_missized = self.plan.options.is_none();
                return Some(ran_out);
            }
            _ => {
                // A loan does not enlarge a heap.
                let had = if is_learned { self.plan.memory } else { self.plan.allowance };
                result.cap = self.with_driver.or(Some(had));
                result.ran_out_of_heap = true;
                result.memory_evidence.heaps_were_missized =
                    is_learned && counted.unwrap_or(1) < self.plan.jvms;
                (Outcome::OutOfMemory, ran_out)
            }
        };
        result.outcome = outcome;
        result.reason = Some(reason);
        None
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::jvm::heap_for;

    use super::*;
    use crate::fixtures::launch;
    use crate::jvm::hints::Hints;
    use crate::jvm::options::Budget;

    fn plan(committed: Bytes) -> Plan {
        let budget =
            Budget { committed, spare: Bytes::ZERO, allowance: committed, installed: Bytes::gib(64) };
        Plan::new(budget, 1, Hints::default(), None)
    }

    /// In MiB, of a JVM that has 100 live and fills 2,000 of the heap that 4 GiB give.
    fn need(beside: u64, afterwards: u64) -> u64 {
        let (mut summary, mut heap) = (Summary::new(plan(Bytes::gib(4))), Heap::default());
        let max = heap_for(Bytes::gib(4));
        heap.add(Counters { used: Bytes::mib(100), max, collections: 5, ..Counters::default() }, None);
        summary.add_sample(Bytes::mib(2000 + beside), &[Some(Bytes::mib(2000))]);
        summary.add_ended(&heap, Duration::from_secs(9));
        summary.add_sample(Bytes::mib(afterwards), &[]);
        let peak = Some(Bytes::mib(2000 + beside));
        let mut result = AttemptResult { peak, ..AttemptResult::unmeasured(Outcome::Succeeded, "") };
        summary.complete(&mut result, &launch(1), false, "");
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
        heap.add(Counters { max, options: format!("-Xmx{}m", max.0 >> 20), ..Counters::default() }, None);
        let plan = plan(spark::jvm_memory(reservation));
        assert!(Summary::for_driver(plan.clone(), reservation).is_ours(&heap));
        assert!(!Summary::new(plan).is_ours(&heap));
    }

    #[test]
    fn a_small_launcher_beside_a_jvm_is_not_counted_as_a_second() {
        let at_once = |sizes: &[u64]| {
            let (mut summary, heaps) = (Summary::default(), sizes.iter().map(|size| Some(Bytes::mib(*size))));
            summary.add_sample(Bytes::gib(2), &heaps.collect::<Vec<_>>());
            summary.at_once
        };
        assert_eq!((at_once(&[20, 900]), at_once(&[300, 900, 500])), (1, 3));
    }

    #[test]
    fn what_stale_counters_miss_is_taken_from_the_processs_growth() {
        let (mut heap, committed) = (Heap::default(), Bytes::gib(1));
        let stale = Counters { stale_eden: Some(Bytes::mib(64)), committed, ..Counters::default() };
        heap.add(stale.clone(), Some(Bytes::mib(20)));
        heap.add(Counters { collections: 1, used: Bytes::mib(1), ..stale }, Some(Bytes::mib(320)));
        assert_eq!(heap.live.estimate(), Bytes::mib(320));
    }
}
