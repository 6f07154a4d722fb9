//! The pages of kinds: what has been learned of each, and how much memory the learning has saved.

use highwater_common::api::{Explanation, KindSummary, TypicalShape};
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::shape::Shape;
use highwater_common::units::Bytes;
use highwater_common::wording::{counted, memory_time, rough_percent, with_commas};
use maud::{Markup, html};

use crate::chart::{Axis, Plot, step_line};
use crate::layout::{Page, Viewer, empty, table};
use crate::links;
use crate::widgets::{self, or_dash, tile};

/// Compares what a kind's attempts reserved with what a fixed request would have reserved. The fixed request is the
/// user's own, or else the least power of two that would have held every task. Imported attempts are left out, since
/// they reserved nothing here.
#[derive(Clone, Copy, Debug, Default)]
pub struct Savings {
    /// What the attempts reserved, in byte-seconds.
    reserved: f64,
    /// What the users' own requests would have reserved, in byte-seconds.
    requested: f64,
    /// The total duration of the attempts that had no request.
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
            // Under a request that was large enough, this attempt would not have happened.
            _ if matches!(seen.outcome, Outcome::OutOfMemory | Outcome::GaveWay) => {}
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

fn signed_memory_time(byte_seconds: f64) -> String {
    format!("{}{}", if byte_seconds < -5e7 { "−" } else { "" }, memory_time(byte_seconds.abs()))
}

/// The prediction for one size of input.
pub struct Prediction {
    pub input: Option<Bytes>,
    pub typical: Bytes,
    pub reservation: Bytes,
}

pub struct KindData {
    pub summary: KindSummary,
    pub learned: Explanation,
    /// The latest observations, oldest first.
    pub observations: Vec<Observation>,
    /// The predictions in order of input size. There is only one if the inputs do not differ.
    pub predictions: Vec<Prediction>,
    pub savings: Savings,
}

const SAVINGS_NOTE: &str = "Savings are against a fixed request: the task's own, or else the kind's largest peak, rounded up to a power of two. \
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
                td.num { (or_dash(kind.expected_duration_s.map(widgets::seconds))) }
                td.num { (or_dash((savings.reserved > 0.0).then(|| signed_memory_time(savings.saved())))) }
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
                p.muted { (SAVINGS_NOTE) }
            }
            @if let Some(next) = next { p.pager { a.button href=(format!("?after={}", links::escaped(next))) { "Further kinds" } } }
        }
    };
    Page { title: "Kinds", section: links::KINDS, is_live: false }.render(viewer, &main)
}

pub fn page(viewer: Viewer, data: &KindData) -> String {
    let (KindData { summary, savings, .. }, accuracy) = (data, &data.learned.accuracy);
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
                summary.expected_duration_s.map_or(String::new(), |time| format!("{} is expected next", widgets::seconds(time)))))
            @if savings.reserved > 0.0 {
                (tile("Saved", signed_memory_time(savings.saved()), format_args!("of {} under fixed requests", memory_time(savings.fixed()))))
            } @else {
                (tile("Saved", "–", "none of it has run here"))
            }
        }
        @if let Some(cpus) = data.learned.cpus { section.card { h2 { "Cpus" } p { (widgets::with_code(&cpus.to_string())) } } }
        section.card { h2 { "Peaks" } (peaks(data)) p.muted { (SAVINGS_NOTE) } }
        @if let Some(typical) = TypicalShape::of(&data.observations) { section.card #shape { h2 { "Shape" } (shape(&typical)) } }
    };
    Page { title: &summary.name, section: links::KINDS, is_live: false }.render(viewer, &main)
}

fn shape(typical: &TypicalShape) -> Markup {
    let line = |Shape(steps): Shape| {
        let start = |step: usize| (100 * step) as f64 / Shape::STEPS as f64;
        step_line(steps.into_iter().enumerate().map(|(step, percent)| (start(step), percent.into())), 100.0)
    };
    let mut plot = Plot::new(Axis::percent(), Axis::percent());
    plot.band("reserved", "8 tasks in 10", &line(typical.low), &line(typical.high));
    plot.line("used", "Typical memory, as a share of the peak", &line(typical.median));
    let summary = format!("Its memory typically {}.", typical.in_words());
    html! {
        (plot.draw(&summary, "Progress of the task"))
        p.muted { (summary) " That is from " (counted(with_commas(typical.successes as u64), "task")) "." }
    }
}

fn peaks(KindData { observations, predictions, learned, .. }: &KindData) -> Markup {
    let by_input = predictions.len() > 1;
    let point = |seen: &Observation, number: u32| {
        let (need, input) = (seen.need()?, seen.input_bytes);
        let x = if by_input { input?.as_f64() } else { number.into() };
        let tip = format!("{need}{}", input.map_or(String::new(), |input| format!(" for {input} of input")));
        Some((x, need.as_f64(), tip))
    };
    let (mut successes, mut kills) = (Vec::new(), Vec::new());
    for (seen, number) in observations.iter().zip(1..) {
        match seen.outcome {
            Outcome::Succeeded => successes.extend(point(seen, number)),
            Outcome::OutOfMemory => kills.extend(point(seen, number)),
            _ => {}
        }
    }
    if successes.is_empty() && kills.is_empty() {
        return empty(
            "No peak has been measured",
            &html! { "Only attempts that succeed or run out of memory say what a task needs." },
        );
    }
    let inputs = || predictions.iter().filter_map(|prediction| Some(prediction.input?.as_f64()));
    let x = if by_input {
        Axis::sizes(inputs().fold(f64::MAX, f64::min), inputs().fold(0.0, f64::max))
    } else {
        Axis::count(observations.len() as f64 + 1.0)
    };
    let (end, spread) = (x.end(), learned.memory.as_ref().map_or(1.0, |memory| memory.spread));
    let line = |figure: &dyn Fn(&Prediction) -> f64| -> Vec<(f64, f64)> {
        match &predictions[..] {
            [only] => vec![(0.0, figure(only)), (end, figure(only))],
            all => all
                .iter()
                .map(|prediction| (prediction.input.unwrap_or_default().as_f64(), figure(prediction)))
                .collect(),
        }
    };
    let (upper, reserved) = (
        line(&|prediction| prediction.typical.as_f64() * spread),
        line(&|prediction| prediction.reservation.as_f64()),
    );
    let heights =
        successes.iter().chain(&kills).map(|point| point.1).chain(reserved.iter().map(|point| point.1));
    let mut plot = Plot::new(x, Axis::bytes(heights.fold(0.0, f64::max) * 1.05));
    plot.band(
        "reserved",
        "19 tasks in 20",
        &line(&|prediction| prediction.typical.as_f64() / spread),
        &upper,
    );
    plot.line("used", "Typical", &line(&|prediction| prediction.typical.as_f64()));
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
        assert_eq!([savings.fixed(), savings.saved()].map(signed_memory_time), ["48.0 GiB·h", "33.0 GiB·h"]);
    }
}
