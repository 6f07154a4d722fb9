//! Axes, and plots of lines and points.
//!
//! Text and points are placed by percentages, and lines are drawn in a square that is stretched. So a plot fills any
//! width while its text keeps its size. The colours are in the stylesheet.

use highwater_common::units::Bytes;
use maud::{Markup, html};

use crate::widgets;

/// The side of the square in which lines are drawn, in SVG units.
const SIDE: f64 = 1000.0;
const MAX_TICKS: f64 = 6.0;

pub struct Axis {
    from: f64,
    to: f64,
    is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    fn linear(to: f64, step: f64, label: impl Fn(f64) -> String) -> Self {
        let ticks = (0..).map(|count| f64::from(count) * step).take_while(|at| *at <= to * 1.0001);
        let label = |at: f64| if at == 0.0 { "0".into() } else { label(at) };
        Self { from: 0.0, to, is_logarithmic: false, ticks: ticks.map(|at| (at, label(at))).collect() }
    }

    pub fn bytes(most: f64) -> Self {
        let most = most.max(1024.0);
        let step = (most / (MAX_TICKS - 1.0)).log2().ceil().exp2();
        Self::linear((most / step).ceil() * step, step, |at| Bytes::from_f64(at).to_string())
    }

    /// An axis of sizes, which is logarithmic if they are far apart.
    pub fn sizes(least: f64, most: f64) -> Self {
        if least < 1.0 || most / least < 50.0 {
            return Self::bytes(most);
        }
        let (from, to) = (least.log2().floor(), most.log2().ceil());
        let step = ((to - from) / (MAX_TICKS - 1.0)).ceil();
        let powers = (0..).map(|count| from + f64::from(count) * step).take_while(|power| *power <= to);
        let ticks = powers.map(|power| (power.exp2(), Bytes::from_f64(power.exp2()).to_string())).collect();
        Self { from: from.exp2(), to: to.exp2(), is_logarithmic: true, ticks }
    }

    pub fn seconds(most: f64) -> Self {
        let most = most.max(0.01);
        let least = most / MAX_TICKS;
        let round = [
            15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0, 7200.0, 14_400.0, 21_600.0,
            43_200.0,
        ];
        let step = match least {
            ..=10.0 => decimal_step(least),
            _ => round
                .into_iter()
                .find(|step| *step >= least)
                .unwrap_or(decimal_step(least / 86_400.0).max(1.0) * 86_400.0),
        };
        Self::linear(most, step, widgets::seconds)
    }

    pub fn count(most: f64) -> Self {
        Self::linear(most.max(1.0), decimal_step(most / MAX_TICKS).max(1.0), |at| format!("{at:.0}"))
    }

    pub fn percent() -> Self {
        Self::linear(100.0, 25.0, |at| format!("{at:.0}%"))
    }

    pub fn end(&self) -> f64 {
        self.to
    }

    /// Returns where a value lies along the axis, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.max(self.from).ln() } else { value };
        ((scaled(value) - scaled(self.from)) / (scaled(self.to) - scaled(self.from))).clamp(0.0, 1.0)
    }

    pub fn x_position(&self, value: f64) -> String {
        svg_percent(self.share(value))
    }

    fn y_position(&self, value: f64) -> String {
        svg_percent(1.0 - self.share(value))
    }

    /// Renders the labels of a horizontal axis, beneath the plot.
    pub fn labels(&self) -> Markup {
        html! {
            g.ticks { @for (at, label) in &self.ticks { text x=(self.x_position(*at)) y="100%" dy="18" { (label) } } }
        }
    }
}

/// Writes a share of 1 as an SVG length.
pub fn svg_percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// Returns the smallest step of at least `least` that is 1, 2 or 5 times a power of ten.
fn decimal_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.max(1e-9).log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|step| *step >= least)
        .unwrap_or(10.0 * power)
}

/// Returns the corners of a step function that holds each value from its own start to the next, and the last value
/// until `end`.
pub fn step_line(starts: impl IntoIterator<Item = (f64, f64)>, end: f64) -> Vec<(f64, f64)> {
    let mut corners: Vec<(f64, f64)> = Vec::new();
    for (x, y) in starts {
        match corners.last().copied() {
            Some((_, level)) if level == y => {}
            Some((_, level)) => corners.extend([(x, level), (x, y)]),
            None => corners.push((x, y)),
        }
    }
    if let Some(&(_, level)) = corners.last() {
        corners.push((end, level));
    }
    corners
}

pub struct Plot {
    pub x: Axis,
    pub y: Axis,
    lines: Vec<Markup>,
    marks: Vec<Markup>,
    legend: Vec<Markup>,
}

impl Plot {
    pub fn new(x: Axis, y: Axis) -> Self {
        Self { x, y, lines: Vec::new(), marks: Vec::new(), legend: Vec::new() }
    }

    fn path<'a>(&self, corners: impl Iterator<Item = &'a (f64, f64)>) -> String {
        let corner = |(x, y): &(f64, f64)| {
            format!("{:.1} {:.1}", self.x.share(*x) * SIDE, (1.0 - self.y.share(*y)) * SIDE)
        };
        format!("M{}", corners.map(corner).collect::<Vec<_>>().join("L"))
    }

    pub fn line(&mut self, class: &str, name: &str, corners: &[(f64, f64)]) {
        if !corners.is_empty() {
            self.lines.push(html! { path.line.(class) d=(self.path(corners.iter())) {} });
            self.legend.push(legend_entry(&html! { path.line.(class) d="M0 6H24" {} }, name));
        }
    }

    /// Adds a line with the area beneath it filled.
    pub fn area(&mut self, class: &str, name: &str, corners: &[(f64, f64)]) {
        let (Some(first), Some(last)) = (corners.first(), corners.last()) else { return };
        let floor = [(last.0, 0.0), (first.0, 0.0)];
        self.lines.push(html! {
            path.area.(class) d=(self.path(corners.iter().chain(&floor))) {}
            path.line.(class) d=(self.path(corners.iter())) {}
        });
        let sample =
            html! { rect.area.(class) y="1" width="24" height="11" {} path.line.(class) d="M0 1H24" {} };
        self.legend.push(legend_entry(&sample, name));
    }

    pub fn band(&mut self, class: &str, name: &str, lower: &[(f64, f64)], upper: &[(f64, f64)]) {
        if !lower.is_empty() {
            self.lines
                .push(html! { path.area.(class) d=(self.path(lower.iter().chain(upper.iter().rev()))) {} });
            self.legend.push(legend_entry(&html! { rect.area.(class) width="24" height="12" {} }, name));
        }
    }

    /// Shades the plot's whole height between each pair of x values.
    pub fn periods(&mut self, class: &str, name: &str, periods: &[(f64, f64)]) {
        let top = self.y.end();
        for &(from, to) in periods {
            let corners = [(from, 0.0), (from, top), (to, top), (to, 0.0)];
            self.lines.push(html! { path.area.(class) d=(self.path(corners.iter())) {} });
        }
        if !periods.is_empty() {
            self.legend.push(legend_entry(&html! { rect.area.(class) width="24" height="12" {} }, name));
        }
    }

    /// Adds points, each given as (x, y, tooltip). They are drawn as dots, or as crosses for the class `bad`.
    pub fn points(&mut self, class: &str, name: &str, points: &[(f64, f64, String)]) {
        let shape = |x: &str, y: &str, tip: &str| match class {
            "bad" => html! { text.cross x=(x) y=(y) { title { (tip) } "✕" } },
            _ => html! { circle.dot cx=(x) cy=(y) r="3.5" { title { (tip) } } },
        };
        for (x, y, tip) in points {
            self.marks.push(shape(&self.x.x_position(*x), &self.y.y_position(*y), tip));
        }
        if !points.is_empty() {
            self.legend.push(legend_entry(&shape("12", "6", name), name));
        }
    }

    /// Adds a vertical line that marks a time.
    pub fn time_marker(&mut self, at: f64) {
        self.marks.push(
            html! { line.moment x1=(self.x.x_position(at)) x2=(self.x.x_position(at)) y1="0" y2="100%" {} },
        );
    }

    /// Renders the plot. `summary` describes it for screen readers.
    pub fn draw(&self, summary: &str, x_name: &str) -> Markup {
        html! {
            figure.chart {
                div.plot {
                    svg role="img" aria-label=(summary) {
                        @for (at, label) in &self.y.ticks {
                            line.rule x1="0" x2="100%" y1=(self.y.y_position(*at)) y2=(self.y.y_position(*at)) {}
                            text.level x="-8" y=(self.y.y_position(*at)) { (label) }
                        }
                        (self.x.labels())
                        svg viewBox=(format!("0 0 {SIDE} {SIDE}")) preserveAspectRatio="none" { @for line in &self.lines { (line) } }
                        @for mark in &self.marks { (mark) }
                    }
                }
                figcaption.legend { @for legend_entry in &self.legend { (legend_entry) } span.axis { (x_name) } }
            }
        }
    }
}

/// Renders an entry of a legend. Its `sample` is drawn in 24 by 12 pixels.
pub fn legend_entry(sample: &Markup, name: &str) -> Markup {
    html! { span { svg width="24" height="12" aria-hidden="true" { (sample) } (name) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_of_any_length_has_a_few_ticks_and_holds_its_values() {
        for power in -30..130 {
            let most = 1.4_f64.powi(power);
            for axis in
                [Axis::bytes(most), Axis::seconds(most), Axis::count(most), Axis::sizes(most / 999.0, most)]
            {
                assert!((2..=7).contains(&axis.ticks.len()), "{most}: {:?}", axis.ticks);
                assert!(axis.end() >= most && axis.share(most).is_finite());
            }
        }
    }
}
