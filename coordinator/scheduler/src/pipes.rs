//! A `pipe`: one task and one claim, whose steps are each sized, capped and learned alone.

use highwater_common::api::Basis;
use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Cap, LEARNED_FLOOR};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Memory, TaskView};
use highwater_predictor::Predictor;

use crate::amount::Amount;
use crate::records::{AttemptRecord, TaskRecord};
use crate::sizing::{Limits, Need, Subject};
use crate::verdict::{self, Ceiling, Verdict};

/// The least that a step can do with.
pub fn least(step: TaskView, exceeded: Option<Bytes>) -> Bytes {
    match step.memory() {
        Memory::Fixed(size) => size,
        Memory::Learned { max, .. } => {
            exceeded.unwrap_or_default().max(LEARNED_FLOOR).min(max.unwrap_or(Bytes::MAX))
        }
    }
}

/// `exceeded` is by step. Where all that they want is too much, each gets the same share of what it could do without.
pub fn need(
    whole: Subject,
    owner: &str,
    exceeded: &[Option<Bytes>],
    limits: Limits,
    predictor: &mut Predictor,
) -> Option<Need> {
    let mut steps = Vec::new();
    for (index, task) in whole.task.steps().enumerate() {
        let (kind, exceeded) = (task.kind(owner), exceeded.get(index).copied().flatten());
        let mut need =
            Subject { task, kind: &kind, exceeded, seen: Bytes::ZERO, ..whole }.need(limits, predictor)?;
        if need.basis == Basis::FairShare {
            need.amount.memory = Bytes(need.amount.memory.0 / whole.task.steps().len() as u64);
        }
        let least = least(task, exceeded);
        steps.push((least, need.amount.memory - least, need));
    }
    let (least, extra): (Bytes, Bytes) =
        (steps.iter().map(|it| it.0).sum(), steps.iter().map(|it| it.1).sum());
    let spare = limits.ceiling().filter(|ceiling| *ceiling >= least)? - least;
    let share = |own: Bytes| {
        if extra <= spare {
            own
        } else {
            Bytes::from_f64((own.as_f64() * spare.as_f64() / extra.as_f64()).floor())
        }
    };
    let parts: Vec<_> =
        steps.iter().map(|(least, extra, need)| (*least + share(*extra), need.cap, need.threads)).collect();
    let (memory, learned) =
        (parts.iter().map(|it| it.0).sum(), steps.iter().map(|it| &it.2).filter(|it| it.cap != Cap::Fixed));
    let (cpus, threads, notice) = whole.cpus(memory, limits);
    let (duration, doubt) = whole.duration(predictor);
    let weakest = learned.clone().min_by_key(|need| (need.basis != Basis::Outgrown, need.observations));
    Some(Need {
        amount: Amount { memory, cpus, resources: whole.task.resources() },
        reservation: memory,
        cap: weakest.map_or(Cap::Fixed, |_| Cap::Learned { max: None }),
        threads,
        duration,
        doubt,
        basis: weakest.map_or(Basis::Fixed, |need| need.basis),
        observations: weakest.map_or(0, |need| need.observations),
        is_guess: learned.clone().any(|need| need.is_guess),
        notice,
        steps: parts,
    })
}

/// What follows if a step ran out of memory. `None` if none did.
pub fn judge(
    task: TaskView,
    record: &mut TaskRecord,
    attempt: &AttemptRecord,
    result: &AttemptResult,
    ceiling: Ceiling,
) -> Option<Verdict> {
    let index = result.steps.iter().position(|step| step.outcome == Outcome::OutOfMemory)?;
    let (&(cap, _), reserved) = (attempt.steps.get(index)?, attempt.shown.steps.get(index)?.reserved_bytes);
    record.setbacks_mut().steps_exceeded.resize(attempt.steps.len(), None);
    let others =
        task.steps().zip(&record.setbacks().steps_exceeded).enumerate().filter(|(other, _)| *other != index);
    let taken: Bytes = others.map(|(_, (step, exceeded))| least(step, *exceeded)).sum();
    let mut alone = AttemptRecord { cap, claim: Amount::memory(reserved), ..attempt.clone() };
    alone.shown.reserved_bytes = reserved;
    record.setbacks_mut().exceeded = record.setbacks().steps_exceeded[index];
    let verdict = verdict::judge(task, record, &alone, &result.steps[index], ceiling.less(taken));
    record.setbacks_mut().steps_exceeded[index] = record.setbacks_mut().exceeded.take();
    Some(match verdict {
        Verdict::Failed(reason) => Verdict::Failed(format!("step {} {reason}", index + 1)),
        verdict => verdict,
    })
}
