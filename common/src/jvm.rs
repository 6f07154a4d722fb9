//! The measurements of a task's JVMs, and conversions between a heap size and a reservation.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units::Bytes;

/// What a JVM takes beside its heap whatever the heap's size: classes, compiled code and stacks.
const FIXED_OVERHEAD: Bytes = Bytes::mib(64);
/// The part of a reservation that goes to the collector's tables and to native buffers.
const OVERHEAD_SHARE: f64 = 0.2;
/// With a smaller heap a JVM may fail to start, and then cannot report that it needs more.
const SMALLEST_HEAP: Bytes = Bytes::mib(16);

/// The figures of the largest JVM that an attempt ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JvmUsage {
    /// The maximum size of the heap.
    pub heap_max_bytes: Bytes,
    /// The most of the heap that was in use, garbage included.
    pub heap_peak_bytes: Bytes,
    /// An estimate of the most heap that was in use without garbage.
    pub live_bytes: Bytes,
    pub metaspace_bytes: Bytes,
    /// The total time of garbage collection pauses in all the attempt's JVMs.
    pub gc_time_s: f64,
    /// Whether Highwater chose the heap's size. Otherwise the task chose it.
    pub heap_is_learned: bool,
}

/// Returns the heap size for a JVM that has this much memory.
pub fn heap_for(reservation: Bytes) -> Bytes {
    (reservation.times(1.0 - OVERHEAD_SHARE) - FIXED_OVERHEAD).max(reservation.times(0.25)).max(SMALLEST_HEAP)
}

/// Returns the smallest reservation that gives this heap, and leaves the fixed overhead beside it.
pub fn reservation_for(heap: Bytes) -> Bytes {
    (heap + FIXED_OVERHEAD).times(1.0 / (1.0 - OVERHEAD_SHARE))
}

/// Returns the smallest reservation that leaves this much memory outside the heap.
pub fn reservation_leaving(beside: Bytes) -> Bytes {
    (beside - FIXED_OVERHEAD).times(1.0 / OVERHEAD_SHARE)
}

/// Finds the last `OutOfMemoryError` in a log, and returns whether a larger heap would have helped.
pub fn wants_heap(log: &str) -> Option<bool> {
    let (_, cause) = log.rsplit_once("java.lang.OutOfMemoryError: ")?;
    let cause = cause.lines().next()?.to_lowercase();
    // The limit on direct buffers is the size of the heap.
    Some(["java heap space", "gc overhead", "direct buffer memory"].iter().any(|known| cause.contains(known)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_gives_the_heap_and_the_room_that_it_was_worked_out_for() {
        for size in [32, 100, 700, 64_000].map(Bytes::mib) {
            assert!(heap_for(reservation_for(size)) >= size);
            let reservation = reservation_leaving(size).max(reservation_for(Bytes::mib(32)));
            assert!(reservation - heap_for(reservation) + Bytes(8) >= size);
        }
    }

    #[test]
    fn only_errors_that_a_larger_heap_fixes_ask_for_one() {
        let says = |cause| wants_heap(&format!("Exception java.lang.OutOfMemoryError: {cause}\n\tat Main"));
        assert_eq!(says("Java heap space"), Some(true));
        assert_eq!(says("Cannot reserve 9 bytes of direct buffer memory (limit: 8)"), Some(true));
        assert_eq!(says("Requested array size exceeds VM limit"), Some(false));
        assert_eq!(says("Metaspace"), Some(false));
        assert_eq!(wants_heap("all is well"), None);
    }
}
