//! What it means for a task that its node has ended an attempt, so that other attempts could go on.
//!
//! The task is not to blame, so it runs again at no cost. From then on its memory is guaranteed, and it is protected.

use highwater_common::api::Basis;
use highwater_common::link::{AttemptResult, Cap};
use highwater_common::units::Bytes;
use highwater_predictor::Predictor;

use crate::kinds::{LEAST_GROWTH, Limits, Need, TaskFacts};
use crate::records::{AttemptRecord, Setbacks};

/// Notes how far the attempt had got. `most` is the largest cap that the task can have outgrown.
pub fn note(setbacks: &mut Setbacks, attempt: &AttemptRecord, result: &AttemptResult, most: Bytes) {
    let reached = result.need.max(result.peak).unwrap_or_default();
    setbacks.gave_way_at = setbacks.gave_way_at.max(Some(reached));
    if attempt.steps.is_empty() && reached > attempt.shown.reserved_bytes {
        setbacks.exceeded = setbacks.exceeded.max(Some(reached.min(most)));
    }
    // A `pipe` is sized step by step, so each step that had little room left gets more.
    setbacks.steps_exceeded.resize(attempt.steps.len(), None);
    let steps = attempt.shown.steps.iter().zip(&attempt.steps);
    for (exceeded, (step, (cap, _))) in setbacks.steps_exceeded.iter_mut().zip(steps) {
        let is_tight = |peak: &Bytes| *cap != Cap::Fixed && peak.times(LEAST_GROWTH) > step.reserved_bytes;
        *exceeded = step.peak_bytes.filter(is_tight).max(*exceeded);
    }
}

/// Raises the need of a task that has given way to what it had reached then, with room to grow.
pub fn guarantee(
    need: Need,
    reached: Bytes,
    facts: TaskFacts,
    limits: Limits,
    predictor: &mut Predictor,
) -> Need {
    let (Cap::Learned { max }, Some(ceiling)) = (need.cap, limits.ceiling()) else { return need };
    let least = reached.times(LEAST_GROWTH).min(ceiling).min(max.unwrap_or(Bytes::MAX));
    if least <= need.reservation {
        let was_outgrown_then = facts.exceeded.is_some_and(|exceeded| exceeded <= reached);
        return Need { basis: if was_outgrown_then { Basis::GaveWay } else { need.basis }, ..need };
    }
    // The nodes that have more memory may have fewer cpus.
    let Need { amount, threads, .. } = facts.fixed_need(least.max(need.amount.memory), limits, predictor);
    Need { amount, threads, reservation: least, basis: Basis::GaveWay, ..need }
}
