//! A run's memory over time, added up from its attempts' curves.

use highwater_common::attempt_span::{AttemptSpan, SpanState};
use highwater_common::units::Bytes;
use maud::{Markup, html};

use super::data::RunData;
use crate::chart::{Axis, Plot, step_line};
use crate::layout::empty;

const COLUMNS: u32 = 300;

/// Adds up blocks, and returns the sum's mean in each column. A block is (start, end, height), with its start and end
/// between 0 and 1.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub fn means(blocks: impl Iterator<Item = (f64, f64, f64)>, columns: u32) -> Vec<f64> {
    // A block is a step up and a step down. A step inside a column counts there in proportion to the part of the
    // column after it.
    let mut steps = vec![0.0; columns as usize + 2];
    for (at, rise) in blocks.flat_map(|(start, end, height)| [(start, height), (end, -height)]) {
        let at = at.clamp(0.0, 1.0) * f64::from(columns);
        steps[at as usize] += rise * (1.0 - at.fract());
        steps[at as usize + 1] += rise * at.fract();
    }
    let mut level = 0.0;
    let mut means = Vec::with_capacity(columns as usize);
    for step in &steps[..columns as usize] {
        level += step;
        means.push(f64::max(level, 0.0));
    }
    means
}

pub struct Usage {
    seconds: f64,
    used_by_column: Vec<f64>,
    reserved_by_column: Vec<f64>,
    /// The memory used over the whole run, in byte-seconds, like `reserved`.
    pub used: f64,
    pub reserved: f64,
    pub most_used: Bytes,
    pub most_reserved: Bytes,
    bound: Option<Bytes>,
}

/// Cuts an attempt into pieces of (start, end, used, reserved), in seconds from the attempt's start. An attempt with
/// no curve counts as being at its peak throughout.
fn pieces(span: &AttemptSpan, length: f64) -> impl Iterator<Item = (f64, f64, Bytes, Bytes)> {
    let (points, step) = (span.curve.points(), span.curve.step().as_secs_f64());
    let piece = move |(position, point): (usize, &highwater_common::curve::Point)| {
        let end = if position + 1 == points.len() { length } else { (position + 1) as f64 * step };
        ((position as f64 * step).min(length), end.min(length), point.used, point.reserved)
    };
    let whole = points.is_empty().then(|| {
        (0.0, length, span.used.unwrap_or_default(), span.reserved.max(span.used.unwrap_or_default()))
    });
    points.iter().enumerate().map(piece).chain(whole)
}

impl Usage {
    pub fn of(data: &RunData) -> Self {
        let origin = data.origin();
        let begun = || data.spans.iter().filter(|span| span.state != SpanState::Planned);
        let offset = |span: &AttemptSpan| (span.start - origin).as_secs_f64();
        let seconds = begun().map(|span| offset(span) + data.seconds_of(span)).fold(0.0, f64::max);
        let by_column = |figure: fn(Bytes, Bytes) -> Bytes| {
            let blocks = begun().flat_map(|span| {
                let share = move |after: f64| (offset(span) + after) / seconds.max(f64::MIN_POSITIVE);
                let block = move |(from, to, used, reserved)| {
                    (share(from), share(to), figure(used, reserved).as_f64())
                };
                pieces(span, data.seconds_of(span)).map(block)
            });
            means(blocks, COLUMNS)
        };
        let (used, reserved) = (by_column(|used, _| used), by_column(|_, reserved| reserved));
        let area = |columns: &[f64]| columns.iter().sum::<f64>() * seconds / f64::from(COLUMNS);
        let most = |columns: &[f64]| Bytes::from_f64(columns.iter().copied().fold(0.0, f64::max).round());
        Self {
            seconds,
            used: area(&used),
            reserved: area(&reserved),
            // A spike can fall between two points of a curve.
            most_used: most(&used).max(begun().filter_map(|span| span.used).max().unwrap_or_default()),
            most_reserved: most(&reserved).max(begun().map(|span| span.reserved).max().unwrap_or_default()),
            used_by_column: used,
            reserved_by_column: reserved,
            bound: data.run.bounds.memory_bytes,
        }
    }

    pub fn draw(&self) -> Markup {
        if self.reserved == 0.0 {
            return empty(
                "Nothing has been reserved",
                &html! { "Memory used against reserved shows here once a task runs." },
            );
        }
        let highest = self.most_reserved.max(self.most_used);
        let bound = self.bound.filter(|bound| *bound <= highest.times(2.0));
        let mut plot = Plot::new(
            Axis::seconds(self.seconds),
            Axis::bytes(highest.max(bound.unwrap_or_default()).as_f64()),
        );
        let width = self.seconds / f64::from(COLUMNS);
        let line = |columns: &[f64]| {
            step_line(
                columns.iter().zip(0..).map(|(bytes, at)| (f64::from(at) * width, bytes.round())),
                self.seconds,
            )
        };
        plot.area("reserved", "Reserved", &line(&self.reserved_by_column));
        plot.area("used", "Used", &line(&self.used_by_column));
        plot.line(
            "cap",
            "The run's bound",
            &step_line(bound.map(|bound| (0.0, bound.as_f64())), self.seconds),
        );
        let summary =
            format!("Memory over time: at most {} used, and {} reserved", self.most_used, self.most_reserved);
        plot.draw(&summary, "Time from the first start")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_counts_in_each_column_for_the_part_that_it_covers() {
        let blocks = [(0.125, 0.75, 8.0), (0.0, 1.0, 1.0), (0.875, 0.9375, 4.0)];
        assert_eq!(means(blocks.into_iter(), 4), [5.0, 9.0, 9.0, 2.0]);
    }
}
