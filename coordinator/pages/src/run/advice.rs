//! Advice on what to change in a workflow, from the measurements of one run.

use std::collections::HashSet;

use highwater_common::attempt::Outcome;
use highwater_common::attempt_span::{AttemptSpan, SpanState};
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::wording::{counted, rough_percent, with_commas};
use highwater_common::workflow::{Memory, TaskView};
use indexmap::IndexMap;

use super::data::RunData;
use crate::widgets;

const MAX_PER_TOPIC: usize = 3;
/// Unused memory and durations below these amounts get no advice.
const NOTABLE_BYTES: Bytes = Bytes::mib(64);
const NOTABLE_SECONDS: f64 = 2.0;

/// Totals over the attempts of one task of the workflow file, including its members' attempts.
#[derive(Default)]
struct Totals {
    most_reserved: Bytes,
    most_used: Bytes,
    /// The total duration of the attempts that succeeded, without their pauses.
    seconds: f64,
    cpu_seconds: f64,
    unused_byte_seconds: f64,
    kills: u64,
    seconds_lost: f64,
    /// The time that attempts were paused, and that those ran for which then gave way.
    seconds_delayed: f64,
    gave_way: u64,
    critical_seconds: f64,
}

impl Totals {
    fn add(&mut self, span: &AttemptSpan, seconds: f64, is_critical: bool) {
        self.most_used = self.most_used.max(span.used.unwrap_or_default());
        if is_critical {
            self.critical_seconds += seconds;
        }
        let paused = span.pauses.total.as_secs_f64().min(seconds);
        self.seconds_delayed += paused;
        match (span.state, span.used) {
            (SpanState::Ended(Outcome::GaveWay), _) => {
                self.gave_way += 1;
                self.seconds_delayed += seconds - paused;
            }
            (SpanState::Ended(Outcome::OutOfMemory), _) => {
                self.kills += 1;
                self.seconds_lost += seconds;
            }
            (SpanState::Ended(Outcome::Succeeded), Some(used)) => {
                self.most_reserved = self.most_reserved.max(span.reserved);
                self.unused_byte_seconds += (span.reserved - used).as_f64() * seconds;
                self.seconds += seconds - paused;
                self.cpu_seconds += span.cpu_seconds.unwrap_or(f64::NAN);
            }
            _ => {}
        }
    }
}

/// A line of advice, with a score that ranks it among the advice on the same topic.
type Finding = Option<(f64, String)>;

fn unused_memory(task: TaskView, totals: &Totals) -> Finding {
    let Totals { most_reserved: reserved, most_used: used, .. } = *totals;
    let remedy = match task.memory() {
        Memory::Fixed(_) => "Remove its `memory` to have that learned.",
        Memory::Learned { .. } => "Later runs are sized from this one.",
    };
    let line = || format!("{} reserved {reserved} and never used more than {used}. {remedy}", task.name());
    (used.times(2.0) <= reserved && reserved - used >= NOTABLE_BYTES)
        .then(|| (totals.unused_byte_seconds, line()))
}

fn kills(task: TaskView, totals: &Totals) -> Finding {
    let remedy = match task.memory() {
        Memory::Fixed(size) => format!("Raise its fixed {size}, or remove that to have it learned."),
        Memory::Learned { .. } => {
            "If its need follows something else than its inputs' size, name that in `features`.".into()
        }
    };
    let (name, times, lost) =
        (task.name(), counted(with_commas(totals.kills), "time"), widgets::seconds(totals.seconds_lost));
    (totals.kills > 0).then(|| {
        (totals.seconds_lost, format!("{name} ran out of memory {times}, which cost {lost}. {remedy}"))
    })
}

/// Brief pauses are the price of a full node, so only delays of a tenth of the task's time get advice.
fn delays(task: TaskView, totals: &Totals) -> Finding {
    let (name, lost) = (task.name(), widgets::seconds(totals.seconds_delayed));
    let cause = match totals.gave_way {
        0 => "waiting for memory".into(),
        count => format!("waiting for memory and giving way {}", counted(with_commas(count), "time")),
    };
    let remedy = "If it must not wait, give its `memory` a `min` or a fixed size.";
    (totals.seconds_delayed >= NOTABLE_SECONDS.max(totals.seconds / 10.0))
        .then(|| (totals.seconds_delayed, format!("{name} lost {lost} by {cause}. {remedy}")))
}

fn cpus(task: TaskView, totals: &Totals) -> Finding {
    let (name, asked, used) = (task.name(), task.cpus().as_f64(), totals.cpu_seconds / totals.seconds);
    let is_learned = task.given_cpus().is_none() && !matches!(task.memory(), Memory::Fixed(_));
    if totals.seconds < NOTABLE_SECONDS || is_learned {
        return None;
    }
    let remedy = if asked >= 2.0 && used < asked / 2.0 {
        "Lower its `cpus`, so that more runs beside it."
    } else if used > asked * 1.5 + 0.25 {
        "Raise its `cpus`, so that it does not slow its neighbours."
    } else {
        return None;
    };
    Some((
        (used - asked).abs() * totals.seconds,
        format!("{name} has `cpus: {}`, and kept {used:.1} busy. {remedy}", task.cpus()),
    ))
}

pub fn of(data: &RunData, critical: &HashSet<TaskId>) -> Vec<String> {
    let mut totals_by_task = IndexMap::<TaskId, Totals>::new();
    for span in data.spans.iter().filter(|span| matches!(span.state, SpanState::Ended(_))) {
        let written = data.workflow.task(span.task).lineage().find(|task| task.is_written());
        let totals = totals_by_task.entry(written.map_or(span.task, |task| task.id())).or_default();
        totals.add(span, data.seconds_of(span), critical.contains(&span.task));
    }
    let mut lines = Vec::new();
    for topic in [kills, delays, unused_memory, cpus] {
        let mut found: Vec<_> = totals_by_task
            .iter()
            .filter_map(|(task, totals)| topic(data.workflow.task(*task), totals))
            .collect();
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        lines.extend(found.into_iter().take(MAX_PER_TOPIC).map(|(_, line)| line));
    }
    lines.extend(length(data, &totals_by_task));
    lines
}

/// Says what would shorten a run in which everything succeeded.
fn length(data: &RunData, totals_by_task: &IndexMap<TaskId, Totals>) -> Option<String> {
    let whole = (data.run.ended_at? - data.origin()).as_secs_f64();
    let on_path: f64 = totals_by_task.values().map(|totals| totals.critical_seconds).sum();
    let (longest, totals) =
        totals_by_task.iter().max_by(|a, b| a.1.critical_seconds.total_cmp(&b.1.critical_seconds))?;
    let had_failures = data.run.counts.succeeded < data.run.counts.total
        || totals_by_task.values().any(|totals| totals.kills > 0 || totals.gave_way > 0);
    if whole < NOTABLE_SECONDS || had_failures || totals_by_task.len() < 2 {
        return None;
    }
    if on_path < whole / 2.0 {
        return Some(format!(
            "The critical path ran for {} of the {}, and waited for the rest. More memory or cpus may shorten that: see `highwater plan --compare`.",
            widgets::seconds(on_path),
            widgets::seconds(whole)
        ));
    }
    if totals.critical_seconds > whole / 2.0 {
        return Some(format!(
            "{} took {} of the run's time. Only making that faster, or splitting it, would shorten the run by much.",
            data.name(*longest),
            rough_percent(totals.critical_seconds / whole)
        ));
    }
    None
}
