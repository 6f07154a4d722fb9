//! What has been learned of each kind, and what that has saved.

use highwater_common::api::{Explanation, KindSummary};
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;
use highwater_common::wording::{counted, rough_percent, with_commas};
use maud::{Markup, html};

use crate::chart::{Axis, Plot};
use crate::frame::{Page, Viewer, empty, table};
use crate::links;
use crate::words::{self, memory_time, or_dash, tile};

/// Sets what attempts reserved beside what a fixed request would have: the user's own, or else the least power of two
/// that would have held every task. Rows that were imported reserved nothing here, and are left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Savings {
    /// In byte-seconds.
    reserved: f64,
    requested: f64,
    seconds_unrequested: f64,
    largest: Bytes,
}

impl Savings {
    pub fn add(&mut self, seen: &Observation) {
        self.largest = self.largest.max(seen.need().unwrap_or_default());
        let (Some(reserved), Some(duration)) = (seen.reserved_bytes, seen.duration) else { return };
        let (seconds, held) = (duration.as_secs_f64(), reserved.max(seen.peak_bytes.unwrap_or_default()));
        self.reserved += held.as_f64() * seconds;
        match seen.requested_bytes {
            // A request that was large enough would have spared this attempt.
            _ if seen.outcome == Outcome::OutOfMemory => {}
            Some(request) => {
                self.requested += request.max(seen.need().unwrap_or_default()).as_f64() * seconds
            }
            None => self.seconds_unrequested += seconds,
        }
    }

    fn fixed(&self) -> f64 {
        self.requested + self.largest.as_f64().log2().ceil().exp2() * self.seconds_unrequested
    }

    fn saved(&self) -> f64 {
        self.fixed() - self.reserved
    }
}

fn signed(byte_seconds: f64) -> String {
    format!("{}{}", if byte_seconds < -5e7 { "−" } else { "" }, memory_time(byte_seconds.abs()))
}

/// What is predicted for a size of input.
pub struct Prediction {
    pub input: Option<Bytes>,
    pub typical: Bytes,
    pub reservation: Bytes,
}

pub struct KindData {
    pub summary: KindSummary,
    pub learned: Explanation,
    /// The latest, oldest first.
    pub observations: Vec<Observation>,
    /// By rising input, or one alone where inputs do not differ.
    pub predictions: Vec<Prediction>,
    pub savings: Savings,
}

const METHOD: &str = "Savings are against a fixed request: the task's own, or else the kind's largest peak, rounded up to a power of two. \
                      A first run, which has no history, counts too.";

pub fn list(viewer: Viewer, kinds: &[(KindSummary, Savings)], next: Option<&str>) -> String {
    let rows = html! {
        @for (kind, savings) in kinds {
            tr {
                td.wrap { a href=(links::kind(&kind.name)) { (kind.name) } @if kind.shared { " " small { "shared" } } }
                td.num { (with_commas(kind.attempts)) }
                td.num { (with_commas(kind.out_of_memory)) }
                td.num { (or_dash(kind.largest_peak_bytes)) }
                td.num { (or_dash(kind.next_reservation_bytes)) }
                td.num { (or_dash(kind.expected_duration_s.map(words::seconds))) }
                td.num { (or_dash((savings.reserved > 0.0).then(|| signed(savings.saved())))) }
            }
        }
    };
    let main = html! {
        div.heading { h1 { "Kinds" } }
        p.facts { "Tasks of a kind share a history, from which their memory and time are learned." }
        section.card {
            @if kinds.is_empty() {
                (empty("Nothing has been learned yet", &html! { "Run a workflow, or bring a history along with " code { "highwater history import" } "." }))
            } @else {
                (table("Kinds", &["Kind", ">Attempts", ">Out of memory", ">Largest peak", ">Next reservation", ">Expected time", ">Saved"], &rows))
                p.muted { (METHOD) }
            }
            @if let Some(next) = next { p.pager { a.button href=(format!("?after={}", links::escaped(next))) { "Further kinds" } } }
        }
    };
    Page { title: "Kinds", section: links::KINDS, is_live: false }.around(viewer, &main)
}

pub fn page(viewer: Viewer, facts: &KindData) -> String {
    let (KindData { summary, savings, .. }, accuracy) = (facts, &facts.learned.accuracy);
    let spare = accuracy
        .over_reservation
        .map_or(String::new(), |over| format!(", with {} to spare", rough_percent(over)));
    let main = html! {
        nav.crumbs aria-label="Where this is" { a href=(links::KINDS) { "Kinds" } }
        div.heading { h1 { (summary.name) } }
        p.facts {
            span { (counted(with_commas(summary.attempts), "attempt")) } span { (with_commas(summary.out_of_memory)) " out of memory" }
            span { @if summary.shared { "shared by all users" } @else { "yours alone" } }
        }
        dl.tiles {
            (tile("Next reservation", or_dash(summary.next_reservation_bytes), "for a task like the latest"))
            (tile("Was enough", or_dash(accuracy.enough.map(rough_percent)), format_args!("of {}{spare}", counted(with_commas(accuracy.predictions as u64), "prediction"))))
            (tile("Error in time", or_dash(accuracy.duration_error.map(rough_percent)),
                summary.expected_duration_s.map_or(String::new(), |it| format!("{} is expected next", words::seconds(it)))))
            @if savings.reserved > 0.0 {
                (tile("Saved", signed(savings.saved()), format_args!("of {} under fixed requests", memory_time(savings.fixed()))))
            } @else {
                (tile("Saved", "–", "none of it has run here"))
            }
        }
        section.card { h2 { "Peaks" } (peaks(facts)) p.muted { (METHOD) } }
    };
    Page { title: &summary.name, section: links::KINDS, is_live: false }.around(viewer, &main)
}

fn peaks(KindData { observations, predictions, learned, .. }: &KindData) -> Markup {
    let by_input = predictions.len() > 1;
    let point = |(seen, number): (&Observation, u32)| {
        let (need, input) = (seen.need()?, seen.input_bytes);
        let x = if by_input { input?.as_f64() } else { number.into() };
        let tip = format!("{need}{}", input.map_or(String::new(), |input| format!(" for {input} of input")));
        Some((seen.outcome, (x, need.as_f64(), tip)))
    };
    let all: Vec<_> = observations.iter().zip(1..).filter_map(point).collect();
    let with =
        |outcome: Outcome| all.iter().filter(|it| it.0 == outcome).map(|it| it.1.clone()).collect::<Vec<_>>();
    let (successes, kills) = (with(Outcome::Succeeded), with(Outcome::OutOfMemory));
    if successes.is_empty() && kills.is_empty() {
        return empty(
            "No peak has been measured",
            &html! { "Only attempts that succeed or run out of memory say what a task needs." },
        );
    }
    let inputs = || predictions.iter().filter_map(|it| Some(it.input?.as_f64()));
    let x = match by_input {
        true => Axis::sizes(inputs().fold(f64::MAX, f64::min), inputs().fold(0.0, f64::max)),
        false => Axis::count(observations.len() as f64 + 1.0),
    };
    let (end, spread) = (x.end(), learned.memory.as_ref().map_or(1.0, |it| it.spread));
    let line = |figure: &dyn Fn(&Prediction) -> f64| -> Vec<(f64, f64)> {
        match &predictions[..] {
            [only] => vec![(0.0, figure(only)), (end, figure(only))],
            all => all.iter().map(|it| (it.input.unwrap_or_default().as_f64(), figure(it))).collect(),
        }
    };
    let (upper, reserved) = (line(&|it| it.typical.as_f64() * spread), line(&|it| it.reservation.as_f64()));
    let heights = successes.iter().chain(&kills).map(|it| it.1).chain(reserved.iter().map(|it| it.1));
    let mut plot = Plot::new(x, Axis::bytes(heights.fold(0.0, f64::max) * 1.05));
    plot.band("reserved", "19 runs in 20", &line(&|it| it.typical.as_f64() / spread), &upper);
    plot.line("used", "Typical", &line(&|it| it.typical.as_f64()));
    plot.line("reserved", "Reserved next", &reserved);
    plot.points("good", "A success", &successes);
    plot.points("bad", "Out of memory", &kills);
    plot.draw(
        "The peaks of the latest attempts, and what has been learned from them",
        if by_input { "Size of input" } else { "Attempt" },
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_kill_and_a_growth_count_against_the_savings() {
        let mut savings = Savings::default();
        let rows = [
            (Outcome::Succeeded, 2, 1),
            (Outcome::OutOfMemory, 2, 2),
            (Outcome::Succeeded, 4, 10),
            (Outcome::Succeeded, 1, 1),
        ];
        for (outcome, reserved, peak) in rows {
            let (reserved_bytes, peak_bytes) = (Some(Bytes::gib(reserved)), Some(Bytes::gib(peak)));
            savings.add(&Observation {
                reserved_bytes,
                peak_bytes,
                duration: Some(Duration::from_secs(3600)),
                ..Observation::of(outcome)
            });
        }
        assert_eq!([savings.fixed(), savings.saved()].map(signed), ["48.0 GiB·h", "33.0 GiB·h"]);
    }
}
