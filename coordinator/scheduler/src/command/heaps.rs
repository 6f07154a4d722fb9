//! Lowers the learned need of a JVM, although its heap grows into all that its node can spare.
//!
//! Garbage piles up in a generous heap, and cannot be told from live data. So such a run gives only an upper bound
//! on the need. If the next task does exactly the same work, it is sure to fit in that bound. It then gets a tight
//! heap, which borrows nothing, and shows a closer bound.

use highwater_common::attempt::Outcome;
use highwater_common::jvm::heap_for;
use highwater_common::link::AttemptResult;
use highwater_common::sizing::{Habits, LastHeap};
use highwater_common::units::Bytes;

/// Below this reservation, the saving is not worth the risk that an undeclared input has grown.
const WORTH_TIGHTENING: Bytes = Bytes::mib(512);
/// If a tight heap does not bring the need below this share of the last need, no further one is tried.
const PROGRESS: f64 = 0.9;
/// Garbage makes a need look at most this many times as large. A greater rise means that the work has changed.
const MOST_GARBAGE: f64 = 5.0;
/// A heap within this factor of what the reservation alone would give counts as tight.
const ROUNDING: f64 = 1.1;

/// Whether an attempt should get a tight heap. `work` gives a digest of what its task does.
pub fn is_worth_tightening(habits: Habits, reservation: Bytes, work: impl FnOnce() -> u32) -> bool {
    habits
        .last_heap
        .is_some_and(|last| !last.is_settled && reservation > WORTH_TIGHTENING && last.work == work())
}

/// Notes a success's need for the next task, and keeps a generous heap from undoing what a tight one has shown.
pub fn interpret(result: &mut AttemptResult, reserved: Bytes, has_run_out: bool, work: impl FnOnce() -> u32) {
    let jvm = result.jvm.filter(|jvm| jvm.heap_is_learned && result.outcome == Outcome::Succeeded);
    let (Some(jvm), Some(need)) = (jvm, &mut result.need) else { return };
    let (work, habits) = (work(), &mut result.memory_evidence.habits);
    let share = reserved.times(1.0 / f64::from(habits.jvms_at_once.unwrap_or(1)));
    let is_settled = match habits.last_heap.filter(|last| last.work == work) {
        Some(last) if jvm.heap_max_bytes > heap_for(share).times(ROUNDING) => {
            if *need < last.need_bytes.times(MOST_GARBAGE) && !has_run_out {
                *need = last.need_bytes.min(*need);
            }
            last.is_settled
        }
        Some(last) => *need > last.need_bytes.times(PROGRESS),
        None => false,
    };
    habits.last_heap = Some(LastHeap { work, need_bytes: *need, is_settled });
}
