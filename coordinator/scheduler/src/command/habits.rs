//! Corrects what a success teaches, for tasks whose use of memory follows what they are given.

use highwater_common::attempt::Outcome;
use highwater_common::link::AttemptResult;
use highwater_common::units::Bytes;

use super::heaps;
use crate::records::{AttemptRecord, Setbacks};

/// Node.js takes half of its cap for its heap, and needs room in that to collect garbage.
const MOST_OVER_PEAK: f64 = 2.5;

/// Sets the need and the habits of a result, or of each of its steps. `work` gives a digest of what the task does.
pub fn interpret(
    setbacks: &Setbacks,
    attempt: &AttemptRecord,
    result: &mut AttemptResult,
    work: impl Fn() -> u32,
) {
    let had_too_little = setbacks.has_said_too_little || setbacks.own_heap.is_some();
    let correct = |result: &mut AttemptResult, reserved: Bytes, has_run_out: bool| {
        if result.spark.is_none() {
            heaps::interpret(result, reserved, has_run_out, &work);
        }
        raise_need(result, (has_run_out && had_too_little).then_some(reserved));
    };
    if result.steps.is_empty() {
        correct(result, attempt.shown.reserved_bytes, setbacks.exceeded.is_some());
    }
    for (index, (step, shown)) in result.steps.iter_mut().zip(&attempt.shown.steps).enumerate() {
        let has_run_out = setbacks.steps_exceeded.get(index).is_some_and(Option::is_some);
        correct(step, shown.reserved_bytes, has_run_out);
    }
}

/// A task that has reported its own out-of-memory error needs more than its peak, but no more than the reservation
/// with which it then succeeded.
fn raise_need(result: &mut AttemptResult, found_enough: Option<Bytes>) {
    if result.outcome != Outcome::Succeeded {
        return;
    }
    let enough = &mut result.memory_evidence.habits.enough_bytes;
    *enough = found_enough.max(*enough);
    if let (Some(enough), Some(peak)) = (*enough, result.peak) {
        result.need = result.need.max(Some(peak.times(MOST_OVER_PEAK).min(enough).max(peak)));
    }
}
