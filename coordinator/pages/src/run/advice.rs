//! What a run's measurements suggest changing.

use std::collections::HashSet;

use highwater_common::attempt::Outcome;
use highwater_common::ids::TaskId;
use highwater_common::stay::{Stay, Tense};
use highwater_common::units::Bytes;
use highwater_common::wording::{counted, rough_percent, with_commas};
use highwater_common::workflow::{Memory, TaskView};
use indexmap::IndexMap;

use super::RunData;
use crate::words;

const MOST_OF_A_SORT: usize = 3;
/// Less unused memory than this, and less time, are not worth a word.
const NOTABLE: Bytes = Bytes::mib(64);
const NOTABLE_SECONDS: f64 = 2.0;

/// The attempts of a task of the file, with those of its members.
#[derive(Default)]
struct Tally {
    most_reserved: Bytes,
    most_used: Bytes,
    /// Of its successes.
    seconds: f64,
    cpu_seconds: f64,
    unused_byte_seconds: f64,
    kills: u64,
    seconds_lost: f64,
    critical_seconds: f64,
}

impl Tally {
    fn add(&mut self, stay: &Stay, seconds: f64, is_critical: bool) {
        self.most_used = self.most_used.max(stay.used.unwrap_or_default());
        self.critical_seconds += if is_critical { seconds } else { 0.0 };
        match (stay.tense, stay.used) {
            (Tense::Ended(Outcome::OutOfMemory), _) => {
                (self.kills, self.seconds_lost) = (self.kills + 1, self.seconds_lost + seconds)
            }
            (Tense::Ended(Outcome::Succeeded), Some(used)) => {
                self.most_reserved = self.most_reserved.max(stay.reserved);
                self.unused_byte_seconds += (stay.reserved - used).as_f64() * seconds;
                self.seconds += seconds;
                self.cpu_seconds += stay.cpu_seconds.unwrap_or(f64::NAN);
            }
            _ => {}
        }
    }
}

/// A line, and how much it matters among others of its sort.
type Finding = Option<(f64, String)>;

fn unused_memory(task: TaskView, tally: &Tally) -> Finding {
    let Tally { most_reserved: reserved, most_used: used, .. } = *tally;
    let way_out = match task.memory() {
        Memory::Fixed(_) => "Remove its `memory` to have that learned.",
        Memory::Learned { .. } => "Later runs are sized from this one.",
    };
    let line = || format!("{} reserved {reserved} and never used more than {used}. {way_out}", task.name());
    (used.times(2.0) <= reserved && reserved - used >= NOTABLE).then(|| (tally.unused_byte_seconds, line()))
}

fn kills(task: TaskView, tally: &Tally) -> Finding {
    let way_out = match task.memory() {
        Memory::Fixed(size) => format!("Raise its fixed {size}, or remove that to have it learned."),
        Memory::Learned { .. } => {
            "If its need follows something else than its inputs' size, name that in `features`.".into()
        }
    };
    let (name, times, lost) =
        (task.name(), counted(with_commas(tally.kills), "time"), words::seconds(tally.seconds_lost));
    (tally.kills > 0).then(|| {
        (tally.seconds_lost, format!("{name} ran out of memory {times}, which cost {lost}. {way_out}"))
    })
}

fn cpus(task: TaskView, tally: &Tally) -> Finding {
    let (name, asked, used) = (task.name(), task.cpus().as_f64(), tally.cpu_seconds / tally.seconds);
    let way_out = match () {
        () if tally.seconds < NOTABLE_SECONDS => return None,
        () if asked >= 2.0 && used < asked / 2.0 => "Lower its `cpus`, so that more runs beside it.",
        () if used > asked * 1.5 + 0.25 => "Raise its `cpus`, so that it does not slow its neighbours.",
        () => return None,
    };
    Some((
        (used - asked).abs() * tally.seconds,
        format!("{name} has `cpus: {}`, and kept {used:.1} busy. {way_out}", task.cpus()),
    ))
}

pub fn of(facts: &RunData, critical: &HashSet<TaskId>) -> Vec<String> {
    let mut tallies = IndexMap::<TaskId, Tally>::new();
    for stay in facts.stays.iter().filter(|stay| matches!(stay.tense, Tense::Ended(_))) {
        let written = facts.workflow.task(stay.task).lineage().find(|task| task.is_written());
        let tally = tallies.entry(written.map_or(stay.task, |task| task.id())).or_default();
        tally.add(stay, facts.seconds_of(stay), critical.contains(&stay.task));
    }
    let mut lines = Vec::new();
    for sort in [kills, unused_memory, cpus] {
        let mut found: Vec<_> =
            tallies.iter().filter_map(|(task, tally)| sort(facts.workflow.task(*task), tally)).collect();
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        lines.extend(found.into_iter().take(MOST_OF_A_SORT).map(|(_, line)| line));
    }
    lines.extend(length(facts, &tallies));
    lines
}

/// What would make a run that has succeeded shorter.
fn length(facts: &RunData, tallies: &IndexMap<TaskId, Tally>) -> Option<String> {
    let whole = (facts.run.ended_at? - facts.origin()).as_secs_f64();
    let on_path: f64 = tallies.values().map(|tally| tally.critical_seconds).sum();
    let (longest, tally) =
        tallies.iter().max_by(|a, b| a.1.critical_seconds.total_cmp(&b.1.critical_seconds))?;
    let had_trouble =
        facts.run.counts.succeeded < facts.run.counts.total || tallies.values().any(|it| it.kills > 0);
    match () {
        () if whole < NOTABLE_SECONDS || had_trouble || tallies.len() < 2 => None,
        () if on_path < whole / 2.0 => Some(format!(
            "The critical path ran for {} of the {}, and waited for the rest. More memory or cpus may shorten that: see `highwater plan --compare`.",
            words::seconds(on_path),
            words::seconds(whole)
        )),
        () if tally.critical_seconds > whole / 2.0 => Some(format!(
            "{} took {} of the run's time. Only making that faster, or splitting it, would shorten the run by much.",
            facts.name(*longest),
            rough_percent(tally.critical_seconds / whole)
        )),
        () => None,
    }
}
