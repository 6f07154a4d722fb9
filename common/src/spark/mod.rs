//! The measurements of a Spark application, and conversions between its heap sizes and a reservation.

pub mod event;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::jvm;
use crate::units::Bytes;

/// Spark refuses a heap with less than 450 MiB to use, and some collectors keep a ninth back.
pub const SMALLEST_HEAP: Bytes = Bytes::mib(512);
/// What a driver takes beyond a plain JVM's overhead: Spark's classes and buffers, and Python.
pub const DRIVER_OVERHEAD: Bytes = Bytes::mib(256);

/// The memory of a `spark` task, in one attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SparkUsage {
    /// The driver's heap. In local mode the executor shares it.
    pub driver_memory_bytes: Bytes,
    /// The heap of each executor. Null in local mode.
    pub executor_memory_bytes: Option<Bytes>,
    /// The most heap that an executor had in use, garbage included. Null until the attempt ends, and if no
    /// executor reported it.
    pub executor_peak_bytes: Option<Bytes>,
    /// What tasks and caches wrote to disk because they lacked memory. Null until the attempt ends, and if there was no
    /// event log.
    pub spilled_bytes: Option<Bytes>,
}

/// What a node has read in an application's event log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The driver ran tasks itself.
    pub is_local: bool,
    /// What Spark took as `spark.executor.memory`, which an application can set for itself.
    pub executor_memory: Option<Bytes>,
    /// `executor_memory` differs from the size that the coordinator ordered. The coordinator sets this field.
    #[serde(skip)]
    pub has_own_size: bool,
    /// The most heap that an executor had in use, garbage included.
    pub heap_peak: Bytes,
    /// The heap that holds an executor's caches, sorts and joins. With `was_short`, this is only a lower bound.
    pub heap_wanted: Bytes,
    pub spilled: Bytes,
    /// The application spilled, and a larger heap would have spilled less.
    pub was_short: bool,
    /// An executor ran out of memory.
    pub ran_out: bool,
    /// The application was stopped because it had waited too long for an executor.
    pub starved: bool,
}

/// Returns the smallest reservation that gives a driver this heap, and at least [`SMALLEST_HEAP`].
pub fn reservation_for(heap: Bytes) -> Bytes {
    jvm::reservation_for(heap.max(SMALLEST_HEAP)) + DRIVER_OVERHEAD
}

/// Returns the part of a reservation that is divided into heap and overhead as for any JVM.
pub fn jvm_memory(reservation: Bytes) -> Bytes {
    reservation.max(reservation_for(SMALLEST_HEAP)) - DRIVER_OVERHEAD
}

pub fn driver_heap(reservation: Bytes) -> Bytes {
    whole_mebibytes(jvm::heap_for(jvm_memory(reservation)))
}

/// Rounds down to whole MiB, the unit in which Spark counts heaps.
pub fn whole_mebibytes(size: Bytes) -> Bytes {
    Bytes::mib(size.0 >> 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_gives_the_heap_that_it_was_worked_out_for_and_none_gives_less_than_spark_takes() {
        for heap in [512, 513, 700, 64_000].map(Bytes::mib) {
            assert_eq!(driver_heap(reservation_for(heap)), heap);
        }
        assert_eq!(driver_heap(Bytes::mib(100)), SMALLEST_HEAP);
    }
}
