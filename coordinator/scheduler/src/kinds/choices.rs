//! What the scheduler chooses for a group: the number of parts of a `split`, and the setting of a `tune`.

use std::cmp::Reverse;

use highwater_common::api::Bounds;
use highwater_common::history::Kind;
use highwater_common::units::Bytes;
use highwater_common::workflow::{MAX_PARTS, Memory, TaskView, setting_named};
use highwater_predictor::Predictor;

use super::TaskFacts;
use crate::amount::Amount;

/// A smaller part would cost more to start than it saves.
const SMALLEST_PART: Bytes = Bytes::mib(1);
/// So that the parts fit in memory, each cpu may have to run this many of them, one after another.
const MOST_ROUNDS: u64 = 64;

/// The capacities of the nodes that a task may use, and its run's bounds.
pub struct Room {
    nodes: Vec<Amount>,
    bound: Amount,
}

impl Room {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a Amount>, bounds: Bounds) -> Self {
        Self { nodes: nodes.map(Amount::without_resources).collect(), bound: bounds.into() }
    }

    /// Returns how many tasks of this size can run at once.
    fn slots(&self, each: &Amount) -> u64 {
        let slots_in = |room: &Amount| {
            let by_cpus = (room.cpus.millis() / each.cpus.millis().max(1)).max(1);
            by_cpus.min(room.memory.0 / each.memory.0.max(1))
        };
        self.nodes.iter().map(slots_in).sum::<u64>().min(slots_in(&self.bound))
    }
}

/// Returns the task's fixed size, or the `min` of its learned size.
pub fn written_minimum(task: TaskView) -> Option<Bytes> {
    match task.memory() {
        Memory::Fixed(size) => Some(size),
        Memory::Learned { .. } => task.least_memory(),
    }
}

fn most_allowed(task: TaskView) -> Bytes {
    match task.memory() {
        Memory::Fixed(size) => size,
        Memory::Learned { max, .. } => max.unwrap_or(Bytes::MAX),
    }
}

/// Returns the fewest parts of a file of this size that keep as many cpus busy as memory allows.
pub fn parts(whole: TaskFacts, size: Bytes, room: &Room, predictor: &mut Predictor) -> u32 {
    let max_parallel = u64::from(whole.task.max_parallel().unwrap_or(u32::MAX));
    let slots = |memory: Bytes| {
        room.slots(&Amount { memory, cpus: whole.task.cpus(), ..Amount::default() }).min(max_parallel)
    };
    let most_parts = (size.0 / SMALLEST_PART.0).clamp(1, MAX_PARTS.into());
    let mut running_at_once = |parts: u64| {
        let other_inputs = whole.input.unwrap_or(size) - size;
        let part = TaskFacts { input: Some(other_inputs + Bytes(size.0 / parts)), ..whole };
        let fitting = match (whole.task.memory(), part.learned_memory(predictor)) {
            (_, Some(learned)) if learned > most_allowed(whole.task) => 0,
            (Memory::Fixed(size), _) => slots(size),
            (Memory::Learned { start, .. }, learned) => {
                slots(learned.or(start).max(whole.task.least_memory()).unwrap_or_default())
            }
        };
        fitting.min(parts)
    };
    let slots_by_cpus = slots(Bytes::ZERO).max(1);
    let choices = (1..=MOST_ROUNDS).map(|rounds| (slots_by_cpus * rounds).min(most_parts));
    let best = choices.min_by_key(|parts| Reverse(running_at_once(*parts))).unwrap_or(1);
    // If memory is the limit, a last round that is not full would leave cpus idle.
    let per_round = running_at_once(best).max(1);
    u32::try_from(best.next_multiple_of(per_round).min(most_parts)).unwrap_or(MAX_PARTS)
}

/// Returns the fastest measured setting that fits. If none fits it returns the one that needs least memory, and if
/// none has been measured, the first value of each parameter.
pub fn setting(facts: TaskFacts, room: &Room, predictor: &mut Predictor) -> Vec<String> {
    let tune = facts.task.tune();
    // Each setting is learned as a kind of its own, named `KIND[SETTING]`.
    let values_of = |kind: &Kind| {
        let setting = kind.after(facts.kind)?.strip_prefix('[')?.strip_suffix(']')?;
        setting_named(tune, setting)
    };
    let measured: Vec<_> =
        predictor.kinds().filter_map(|kind| Some((kind.clone(), values_of(kind)?))).collect();
    let (mut fitting, mut too_large) = (Vec::new(), Vec::new());
    for (kind, values) in measured {
        let facts = TaskFacts { kind: &kind, ..facts };
        let Some(memory) = facts.learned_memory(predictor) else { continue };
        let Some(time) = facts.learned_duration(predictor) else { continue };
        if memory <= most_allowed(facts.task) && room.slots(&Amount::memory(memory)) > 0 {
            fitting.push((time, values));
        } else {
            too_large.push((memory, values));
        }
    }
    let fastest = fitting.into_iter().min().map(|(_, values)| values);
    let smallest = too_large.into_iter().min().map(|(_, values)| values);
    let first_values = || tune.iter().filter_map(|(_, candidates)| candidates.first().cloned()).collect();
    fastest.or(smallest).unwrap_or_else(first_values)
}
