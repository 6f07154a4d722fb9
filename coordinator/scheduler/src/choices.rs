//! What the scheduler chooses for a group: the parts of a `split`, and the setting of a `tune`.

use highwater_common::api::Bounds;
use highwater_common::history::Kind;
use highwater_common::units::Bytes;
use highwater_common::workflow::{MAX_PARTS, Memory, setting_named};
use highwater_predictor::Predictor;

use crate::amount::Amount;
use crate::sizing::Subject;

/// A smaller part would cost more to start than it saves.
const SMALLEST_PART: Bytes = Bytes::mib(1);
/// How many parts each slot may get, one after another, so that they fit in memory.
const MOST_ROUNDS: u64 = 64;

/// The nodes that a task may use, and its run's bounds.
pub struct Room {
    nodes: Vec<Amount>,
    bound: Amount,
}

impl Room {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a Amount>, bounds: Bounds) -> Self {
        Self { nodes: nodes.map(Amount::without_resources).collect(), bound: bounds.into() }
    }

    /// How many tasks of this size can run at once.
    fn slots(&self, each: &Amount) -> u64 {
        let within = |room: &Amount| {
            (room.cpus.millis() / each.cpus.millis().max(1)).max(1).min(room.memory.0 / each.memory.0.max(1))
        };
        self.nodes.iter().map(within).sum::<u64>().min(within(&self.bound))
    }
}

fn most(subject: Subject) -> Bytes {
    match subject.task.memory() {
        Memory::Fixed(size) => size,
        Memory::Learned { max, .. } => max.unwrap_or(Bytes::MAX),
    }
}

/// The fewest parts that keep as many cpus busy as memory allows.
pub fn parts(whole: Subject, size: Bytes, room: &Room, predictor: &mut Predictor) -> u32 {
    let (cpus, limit) = (whole.task.cpus(), u64::from(whole.task.max_parallel().unwrap_or(u32::MAX)));
    let slots = |memory: Bytes| room.slots(&Amount { memory, cpus, ..Amount::default() }).min(limit);
    let (by_cpus, most_parts) =
        (slots(Bytes::ZERO).max(1), (size.0 / SMALLEST_PART.0).clamp(1, MAX_PARTS.into()));
    let mut at_once = |parts: u64| {
        let input = whole.input.unwrap_or(size) - size + Bytes(size.0 / parts);
        let learned = Subject { input: Some(input), ..whole }.learned_memory(predictor);
        match (whole.task.memory(), learned) {
            (_, Some(learned)) if learned > most(whole) => 0,
            (Memory::Fixed(size), _) => slots(size),
            (Memory::Learned { start, .. }, learned) => slots(learned.or(start).unwrap_or_default()),
        }
        .min(parts)
    };
    let choices = (1..=MOST_ROUNDS).map(|rounds| (by_cpus * rounds).min(most_parts));
    let best = choices.min_by_key(|parts| std::cmp::Reverse(at_once(*parts))).unwrap_or(1);
    // Where memory binds, a last round that is not full would leave cpus idle.
    let width = at_once(best).max(1);
    u32::try_from(best.next_multiple_of(width).min(most_parts)).unwrap_or(MAX_PARTS)
}

/// Of the settings that have been measured, the fastest that fits, or else the smallest. With none, the first values.
pub fn setting(task: Subject, room: &Room, predictor: &mut Predictor) -> Vec<String> {
    let tune = task.task.tune();
    let values =
        |kind: &Kind| setting_named(tune, kind.after(task.kind)?.strip_prefix('[')?.strip_suffix(']')?);
    let known: Vec<_> = predictor.kinds().filter_map(|kind| Some((kind.clone(), values(kind)?))).collect();
    let judged = known.into_iter().filter_map(|(kind, values)| {
        let subject = Subject { kind: &kind, ..task };
        let (memory, time) = (subject.learned_memory(predictor)?, subject.learned_duration(predictor)?);
        let fits = memory <= most(task) && room.slots(&Amount::memory(memory)) > 0;
        Some((if fits { Ok(time) } else { Err(memory) }, values))
    });
    let first = || tune.iter().filter_map(|(_, candidates)| candidates.first().cloned()).collect();
    judged.min().map_or_else(first, |(_, values)| values)
}
