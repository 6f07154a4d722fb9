//! Lets the need of a JVM come down although its heap takes in all that its node can spare.
//!
//! Garbage piles up in a generous heap and cannot be told from live data, so such a run gives only an upper bound.
//! Work that is just as it was last time will fit into that bound, and running it there shows a closer one.

use std::hash::{DefaultHasher, Hash, Hasher};

use highwater_common::attempt::Outcome;
use highwater_common::ids::TaskId;
use highwater_common::jvm::heap_for;
use highwater_common::link::AttemptResult;
use highwater_common::sizing::{Habits, LastHeap};
use highwater_common::units::Bytes;

use crate::run::Run;

/// A smaller reservation is not worth the risk that a file which the task does not declare has grown.
const WORTH_NARROWING: Bytes = Bytes::mib(512);
/// A need that has not fallen below this share of the last is as close as it will get.
const PROGRESS: f64 = 0.9;
/// Garbage does not make a need look more than this many times as large, so beyond it the work has changed.
const MOST_GARBAGE: f64 = 5.0;
/// A heap that is no further above that of its reservation has borrowed next to nothing.
const ROUNDING: f64 = 1.1;

/// Stands for all that is known to decide what a task does. Another build may give other numbers, which only
/// makes one task look new.
pub fn work_of(run: &Run, id: TaskId) -> u32 {
    let (task, mut hasher) = (run.workflow.task(id), DefaultHasher::new());
    let variables: Vec<_> = task.variables().into_iter().chain(task.env()).collect();
    (format!("{:?}", (task.command(), &run.workflow.params)), variables, run.subject(id).input)
        .hash(&mut hasher);
    (hasher.finish() >> 32) as u32
}

/// Whether an attempt's heap is to follow from its reservation alone.
pub fn is_narrowed(habits: Habits, reservation: Bytes, work: impl FnOnce() -> u32) -> bool {
    habits
        .last_heap
        .is_some_and(|last| !last.is_settled && reservation > WORTH_NARROWING && last.work == work())
}

/// Notes a success's need for the next task, and keeps a generous heap from undoing what a narrow one has shown.
pub fn interpret(result: &mut AttemptResult, reserved: Bytes, has_run_out: bool, work: impl FnOnce() -> u32) {
    let jvm = result.jvm.filter(|jvm| jvm.heap_is_learned && result.outcome == Outcome::Succeeded);
    let (Some(jvm), Some(need)) = (jvm, &mut result.need) else { return };
    let (work, habits) = (work(), &mut result.signs.habits);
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
