//! Sizes a command of any sort.

use highwater_common::link::LEARNED_FLOOR;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Memory, TaskView};
use highwater_predictor::Predictor;

use super::{giving_way, pipe};
use crate::kinds::{Limits, Need, TaskFacts};
use crate::records::Setbacks;

/// Returns what a task's next attempt is to have, or `None` if no node can hold it. `owner` owns the task's run.
pub fn need(
    facts: TaskFacts,
    owner: &str,
    setbacks: &Setbacks,
    limits: Limits,
    predictor: &mut Predictor,
) -> Option<Need> {
    if facts.task.steps().len() > 0 {
        let need = pipe::need(facts, owner, &setbacks.steps_exceeded, limits, predictor)?;
        return Some(facts.with_learned_cpus(need, limits, predictor));
    }
    let need = facts.need(limits, predictor)?;
    let need = match setbacks.gave_way_at {
        Some(reached) => giving_way::guarantee(need, reached, facts, limits, predictor),
        None => need,
    };
    Some(facts.with_learned_cpus(need, limits, predictor))
}

/// Returns the least memory with which a task could ever start, together with a scratch of this size.
pub fn least_memory(task: TaskView, scratch: Bytes) -> Bytes {
    let own = match task.memory() {
        _ if task.steps().len() > 0 => task.steps().map(|step| pipe::least(step, None)).sum(),
        Memory::Fixed(size) => size,
        // A learned task takes whatever a node has above its `min`, but it cannot start if the scratch leaves nothing.
        Memory::Learned { .. } => LEARNED_FLOOR.min(scratch).max(task.least_memory().unwrap_or_default()),
    };
    own + scratch
}
