//! A `pipe` is one task with one claim, but each of its steps is sized, capped and learned by itself.

use highwater_common::api::Basis;
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::link::{AttemptResult, Cap, LEARNED_FLOOR};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Memory, TaskView};
use highwater_predictor::Predictor;

use super::observation::observe;
use super::verdict::{self, Ceiling, Verdict};
use crate::amount::Amount;
use crate::kinds::{Limits, Need, TaskFacts};
use crate::records::{AttemptRecord, TaskRecord};

/// Returns the least memory that a step can start with, given the largest cap that it has outgrown.
pub fn least(step: TaskView, exceeded: Option<Bytes>) -> Bytes {
    match step.memory() {
        Memory::Fixed(size) => size,
        Memory::Learned { max, .. } => exceeded
            .max(step.least_memory())
            .unwrap_or_default()
            .max(LEARNED_FLOOR)
            .min(max.unwrap_or(Bytes::MAX)),
    }
}

struct SizedStep {
    need: Need,
    least: Bytes,
    /// What it wants beyond the least.
    extra: Bytes,
}

/// `exceeded` has an entry for each step. If the steps together want too much, each gets the least that it can start
/// with, and the same share of what it wants beyond that.
pub fn need(
    whole: TaskFacts,
    owner: &str,
    exceeded: &[Option<Bytes>],
    limits: Limits,
    predictor: &mut Predictor,
) -> Option<Need> {
    let mut steps = Vec::new();
    for (index, task) in whole.task.steps().enumerate() {
        let (kind, exceeded) = (task.kind(owner), exceeded.get(index).copied().flatten());
        let facts = TaskFacts { task, kind: &kind, exceeded, seen: Bytes::ZERO, ..whole };
        let mut need = facts.need(limits, predictor)?;
        if need.basis == Basis::FairShare {
            need.amount.memory = Bytes(need.amount.memory.0 / whole.task.steps().len() as u64);
        }
        let least = least(task, exceeded);
        steps.push(SizedStep { extra: need.amount.memory - least, least, need });
    }
    let least: Bytes = steps.iter().map(|step| step.least).sum();
    let extra: Bytes = steps.iter().map(|step| step.extra).sum();
    let spare = limits.ceiling().filter(|ceiling| *ceiling >= least)? - least;
    let reservation_of = |step: &SizedStep| {
        if extra <= spare {
            return step.least + step.extra;
        }
        step.least + Bytes::from_f64((step.extra.as_f64() * spare.as_f64() / extra.as_f64()).floor())
    };
    let mut need = whole.fixed_need(steps.iter().map(reservation_of).sum(), limits, predictor);
    need.steps = steps.iter().map(|step| (reservation_of(step), step.need.cap, step.need.threads)).collect();

    // The pipe is described by the learned step about which least is known.
    let learned = || steps.iter().map(|step| &step.need).filter(|step| step.cap != Cap::Fixed);
    if let Some(least_known) = learned().min_by_key(|step| (step.basis != Basis::Outgrown, step.observations))
    {
        need.cap = Cap::Learned { max: None };
        need.basis = least_known.basis;
        need.observations = least_known.observations;
        need.is_guess = learned().any(|step| step.is_guess);
    }
    Some(need)
}

pub fn step_observations(
    task: TaskView,
    owner: &str,
    record: &AttemptRecord,
    result: &AttemptResult,
) -> Vec<(Kind, Observation)> {
    let mut all = Vec::new();
    for ((step, step_result), shown) in task.steps().zip(&result.steps).zip(&record.shown.steps) {
        // A step that succeeded in a pipe that failed may have seen only part of its input.
        if step_result.outcome == Outcome::Succeeded && result.outcome != Outcome::Succeeded {
            continue;
        }
        let observation = Observation {
            input_bytes: result.input_size,
            // The steps of a pipe are paused together.
            duration: Some(step_result.duration.saturating_sub(result.paused)).filter(|time| !time.is_zero()),
            co_running: Some(result.co_running),
            reserved_bytes: Some(shown.reserved_bytes),
            ..observe(step, record, step_result)
        };
        all.push((step.kind(owner), observation));
    }
    all
}

/// Decides what follows if a step ran out of memory. Returns `None` if no step did.
pub fn judge(
    task: TaskView,
    record: &mut TaskRecord,
    attempt: &AttemptRecord,
    result: &AttemptResult,
    ceiling: Ceiling,
) -> Option<Verdict> {
    let index = result.steps.iter().position(|step| step.outcome == Outcome::OutOfMemory)?;
    let (cap, _) = *attempt.steps.get(index)?;
    let reserved = attempt.shown.steps.get(index)?.reserved_bytes;
    record.setbacks_mut().steps_exceeded.resize(attempt.steps.len(), None);
    let steps = task.steps().zip(&record.setbacks().steps_exceeded).enumerate();
    let others = steps.filter(|(other, _)| *other != index);
    let kept_for_others: Bytes = others.map(|(_, (step, exceeded))| least(step, *exceeded)).sum();

    // The step is judged as if it were a whole task, so its own figures stand in for the task's meanwhile.
    let mut step = AttemptRecord { cap, claim: Amount::memory(reserved), ..attempt.clone() };
    step.shown.reserved_bytes = reserved;
    record.setbacks_mut().exceeded = record.setbacks().steps_exceeded[index];
    let verdict = verdict::judge(task, record, &step, &result.steps[index], ceiling.less(kept_for_others));
    record.setbacks_mut().steps_exceeded[index] = record.setbacks_mut().exceeded.take();
    Some(match verdict {
        Verdict::Failed(reason) => Verdict::Failed(format!("step {} {reason}", index + 1)),
        verdict => verdict,
    })
}
