//! A `spark` task: its driver is sized as any task is, and its executors as a kind of their own.
//!
//! In local mode the driver is the executor, so what the event log shows counts for the task itself.

use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::link::AttemptResult;
use highwater_common::spark::{self, Findings, SMALLEST_HEAP, SparkUsage};
use highwater_common::text::OsText;
use highwater_common::units::{Bytes, duration};
use highwater_common::workflow::{Memory, TaskView};
use highwater_predictor::{Predictor, Query};

use super::verdict::{self, Verdict};
use crate::kinds::{LEAST_GROWTH, TaskFacts};
use crate::records::{AttemptRecord, ExecutorTries, TaskRecord};

/// Spark's default heap for an executor.
const FIRST_GUESS: Bytes = Bytes::gib(1);
/// Spark only estimates the size of what it spills. A need that rests on that is capped at this many times the heap.
const MOST_SHORT: f64 = 2.0;
/// A heap cannot be filled to its last byte: a collector needs room to work, and a large array needs it in one piece.
const HEAP_ROOM: f64 = 1.25;

fn executor_kind(task: &Kind) -> Kind {
    Kind { owner: task.owner.clone(), name: format!("{}/executor", task.name) }
}

impl ExecutorTries {
    /// Returns the largest heap that is worth asking for. After a refusal, that is the geometric mean of the refused
    /// heap and the largest that was too small, or else the first guess. Returns `None` once those two are close.
    fn below_refused(self, start: Option<Bytes>) -> Option<Bytes> {
        let Some(refused) = self.refused else { return Some(Bytes::MAX) };
        let floor = self.exceeded.or(start).unwrap_or(FIRST_GUESS).max(SMALLEST_HEAP);
        (refused > floor.times(LEAST_GROWTH))
            .then(|| Bytes::from_f64((floor.as_f64() * refused.as_f64()).sqrt()))
    }
}

/// Chooses the heaps for an attempt with this reservation. Returns `None` unless it is a `spark` task.
pub fn heaps(
    facts: TaskFacts,
    tries: ExecutorTries,
    reservation: Bytes,
    predictor: &mut Predictor,
) -> Option<SparkUsage> {
    let executor = facts.task.spark()?.executor_memory().map(|memory| match memory {
        Memory::Fixed(size) => size,
        Memory::Learned { start, max } => {
            let unrefused = tries.below_refused(start).or(tries.refused);
            let largest = max.into_iter().chain(unrefused).min().unwrap_or(Bytes::MAX);
            let (features, exceeded) = (facts.task.features(), tries.exceeded);
            let query =
                Query { input: facts.input, features: &features, requested: start, exceeded, largest };
            let learned = predictor.memory(&executor_kind(facts.kind), &query).map(|it| it.ladder[0]);
            let outgrown = exceeded.unwrap_or_default();
            let wanted = learned.unwrap_or(start.unwrap_or(FIRST_GUESS).max(outgrown.times(2.0)));
            wanted.max(outgrown.times(LEAST_GROWTH)).min(largest).max(SMALLEST_HEAP)
        }
    });
    Some(SparkUsage {
        driver_memory_bytes: spark::driver_heap(reservation),
        executor_memory_bytes: executor.map(spark::whole_mebibytes),
        ..SparkUsage::default()
    })
}

fn ordered_heap(attempt: &AttemptRecord) -> Option<Bytes> {
    attempt.shown.spark?.executor_memory_bytes
}

pub fn argv(task: TaskView, attempt: &AttemptRecord) -> Vec<OsText> {
    let (driver, executor) = (spark::driver_heap(attempt.shown.reserved_bytes), ordered_heap(attempt));
    let arguments = task.spark().map(|block| block.arguments(attempt.threads, driver, executor));
    ["spark-submit".to_owned()].into_iter().chain(arguments.into_iter().flatten()).map(OsText::from).collect()
}

/// Returns the heap that each executor really had, or `None` in local mode.
fn executor_heap(attempt: &AttemptRecord, findings: Findings) -> Option<Bytes> {
    findings.executor_memory.or(ordered_heap(attempt)).filter(|_| !findings.is_local)
}

/// Corrects a result, and the attempt's record, by what Spark's event log shows.
pub fn interpret(task: TaskView, attempt: &mut AttemptRecord, result: &mut AttemptResult) {
    let (Some(findings), Some(block)) = (&mut result.spark, task.spark()) else { return };
    let (reserved, executor) = (attempt.shown.reserved_bytes, executor_heap(attempt, *findings));
    let (driver, ordered) = (spark::driver_heap(reserved), ordered_heap(attempt));
    findings.has_own_size = executor.zip(ordered).is_some_and(|(had, ordered)| had != ordered);
    attempt.shown.spark = Some(SparkUsage {
        driver_memory_bytes: driver,
        executor_memory_bytes: executor,
        executor_peak_bytes: Some(findings.heap_peak).filter(|peak| *peak > Bytes::ZERO),
        spilled_bytes: Some(findings.spilled),
    });
    match (result.outcome, executor) {
        // If the driver ran out of memory, that may have caused the executors' trouble, so it is dealt with first.
        (Outcome::OutOfMemory, _) => {
            findings.ran_out = false;
            findings.starved = false;
        }
        (Outcome::Failed, None) if findings.ran_out => {
            result.outcome = Outcome::OutOfMemory;
            result.ran_out_of_heap = true;
            result.cap = Some(reserved);
            result.reason = Some(format!("ran out of its Java heap of {driver}"));
        }
        (Outcome::Failed, Some(heap)) if findings.ran_out => {
            result.outcome = Outcome::OutOfMemory;
            result.reason = Some(format!("had an executor run out of its {heap}"));
        }
        (Outcome::Failed, Some(heap)) if findings.starved => {
            result.reason = Some(format!(
                "got no executor of {heap} in {}. If the workers are smaller, give `executor_memory` a `max`, or \
                 lower `executor_cores`. If they are busy, raise `wait`",
                duration::human(block.watch().wait)
            ));
        }
        (Outcome::Succeeded, None) => {
            result.need = result.need.or(result.peak).max(Some(spark::reservation_for(findings.heap_wanted)));
        }
        _ => {}
    }
}

/// Returns what there is to learn. `whole` is the observation that a plain command would give.
pub fn observations(
    (kind, whole): (Kind, Observation),
    task: TaskView,
    attempt: &AttemptRecord,
    result: &AttemptResult,
) -> Vec<(Kind, Observation)> {
    let Some(findings) = result.spark else { return vec![(kind, whole)] };
    let has_succeeded = result.outcome == Outcome::Succeeded;
    let was_short = (has_succeeded && findings.was_short) || findings.ran_out;
    let bound = |heap: Bytes| findings.heap_wanted.clamp(heap, heap.times(MOST_SHORT).max(heap));
    let Some(heap) = executor_heap(attempt, findings) else {
        if !(has_succeeded && was_short) {
            return vec![(kind, whole)];
        }
        let need = spark::reservation_for(bound(spark::driver_heap(attempt.shown.reserved_bytes)));
        return vec![(kind, Observation { was_short: true, need_bytes: Some(need), ..whole })];
    };
    let enough = findings.heap_wanted.max(findings.heap_peak.times(HEAP_ROOM).min(heap)).max(SMALLEST_HEAP);
    let outcome = if findings.ran_out { Outcome::OutOfMemory } else { Outcome::Succeeded };
    let executors = Observation {
        input_bytes: whole.input_bytes,
        features: whole.features.clone(),
        peak_bytes: Some(if findings.ran_out { heap } else { findings.heap_peak }),
        need_bytes: Some(if was_short { bound(heap) } else { enough }),
        was_short: was_short && !findings.ran_out,
        duration: whole.duration,
        requested_bytes: task.spark().and_then(|block| block.executor_memory()?.requested()),
        reserved_bytes: Some(heap),
        ended_at: whole.ended_at,
        ..Observation::of(outcome)
    };
    let says_something = was_short || (has_succeeded && findings.heap_peak > Bytes::ZERO);
    let executors_ran_out = findings.ran_out && result.outcome == Outcome::OutOfMemory;
    let driver = if executors_ran_out {
        Observation { outcome: Outcome::Failed, peak_bytes: result.peak, ..whole }
    } else {
        whole
    };
    if says_something {
        vec![(executor_kind(&kind), executors), (kind, driver)]
    } else {
        vec![(kind, driver)]
    }
}

/// Decides what follows if an attempt failed because of its executors. Returns `None` if it did not.
pub fn judge(
    task: TaskView,
    record: &mut TaskRecord,
    attempt: &AttemptRecord,
    result: &AttemptResult,
) -> Option<Verdict> {
    let has_failed = matches!(result.outcome, Outcome::Failed | Outcome::OutOfMemory);
    let findings = result.spark.filter(|it| has_failed && (it.ran_out || it.starved))?;
    let (had, memory) = (executor_heap(attempt, findings)?, task.spark()?.executor_memory()?);
    let reason = result.reason.clone().unwrap_or_default();
    let tries = &mut record.setbacks_mut().executors;
    let advice = match memory {
        _ if findings.has_own_size => Some(
            ". The application sets spark.executor.memory itself: change that, or remove it to have it learned",
        ),
        Memory::Fixed(_) if findings.ran_out => {
            Some(". Raise `executor_memory`, or remove it to have it learned")
        }
        Memory::Fixed(_) => Some(""),
        Memory::Learned { start, max } if findings.ran_out => {
            tries.exceeded = tries.exceeded.max(Some(had));
            match tries.below_refused(start) {
                _ if max.is_some_and(|max| had >= spark::whole_mebibytes(max)) => {
                    Some(". Raise the `max` of `executor_memory`")
                }
                None => Some(", and no worker granted much more. Use more executors, or larger workers"),
                Some(_) => None,
            }
        }
        Memory::Learned { start, .. } => {
            tries.refused = Some(had);
            tries.below_refused(start).is_none().then_some("")
        }
    };
    Some(match advice {
        Some(advice) => {
            // Workers that were busy may have come free by a retry.
            record.setbacks_mut().executors.refused = None;
            verdict::ordinary_failure(task, record, reason + advice)
        }
        None if task.rerun() => Verdict::Again,
        None => Verdict::Failed(format!("{reason}, and may not be started twice")),
    })
}
