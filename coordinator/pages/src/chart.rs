//! Axes, and plots of lines and points.
//!
//! Positions are percentages, and lines lie in a square that is stretched, so a plot fills any width while its text
//! keeps its size. The stylesheet has the colours.

use highwater_common::units::Bytes;
use maud::{Markup, html};

use crate::words;

const SIDE: f64 = 1000.0;
const MOST_TICKS: f64 = 6.0;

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
        let step = (most / (MOST_TICKS - 1.0)).log2().ceil().exp2();
        Self::linear((most / step).ceil() * step, step, |at| Bytes::from_f64(at).to_string())
    }

    /// Logarithmic where the sizes are far apart.
    pub fn sizes(least: f64, most: f64) -> Self {
        if least < 1.0 || most / least < 50.0 {
            return Self::bytes(most);
        }
        let (from, to) = (least.log2().floor(), most.log2().ceil());
        let step = ((to - from) / (MOST_TICKS - 1.0)).ceil();
        let powers = (0..).map(|count| from + f64::from(count) * step).take_while(|power| *power <= to);
        let ticks = powers.map(|power| (power.exp2(), Bytes::from_f64(power.exp2()).to_string())).collect();
        Self { from: from.exp2(), to: to.exp2(), is_logarithmic: true, ticks }
    }

    pub fn seconds(most: f64) -> Self {
        let most = most.max(0.01);
        let least = most / MOST_TICKS;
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
        Self::linear(most, step, words::seconds)
    }

    pub fn count(most: f64) -> Self {
        Self::linear(most.max(1.0), decimal_step(most / MOST_TICKS).max(1.0), |at| format!("{at:.0}"))
    }

    pub fn end(&self) -> f64 {
        self.to
    }

    /// From 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.max(self.from).ln() } else { value };
        ((scaled(value) - scaled(self.from)) / (scaled(self.to) - scaled(self.from))).clamp(0.0, 1.0)
    }

    pub fn across(&self, value: f64) -> String {
        percentage(self.share(value))
    }

    fn down(&self, value: f64) -> String {
        percentage(1.0 - self.share(value))
    }

    /// Under a plot whose height is 100%.
    pub fn labels(&self) -> Markup {
        html! {
            g.ticks { @for (at, label) in &self.ticks { text x=(self.across(*at)) y="100%" dy="18" { (label) } } }
        }
    }
}

pub fn percentage(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// 1, 2 or 5 times a power of ten.
fn decimal_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.max(1e-9).log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|step| *step >= least)
        .unwrap_or(10.0 * power)
}

/// The corners of a line that keeps each value from its own start to the next, and the last until `end`.
pub fn stairs(starts: impl IntoIterator<Item = (f64, f64)>, end: f64) -> Vec<(f64, f64)> {
    let mut corners: Vec<(f64, f64)> = Vec::new();
    for (x, y) in starts {
        match corners.last().copied() {
            Some((_, level)) if level == y => {}
            last => corners.extend(last.map(|(_, level)| (x, level)).into_iter().chain([(x, y)])),
        }
    }
    corners.extend(corners.last().map(|(_, level)| (end, *level)));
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
            self.legend.push(key(&html! { path.line.(class) d="M0 6H24" {} }, name));
        }
    }

    /// A line with the area beneath it filled.
    pub fn area(&mut self, class: &str, name: &str, corners: &[(f64, f64)]) {
        let (Some(first), Some(last)) = (corners.first(), corners.last()) else { return };
        let floor = [(last.0, 0.0), (first.0, 0.0)];
        self.lines.push(html! {
            path.area.(class) d=(self.path(corners.iter().chain(&floor))) {}
            path.line.(class) d=(self.path(corners.iter())) {}
        });
        let sample =
            html! { rect.area.(class) y="1" width="24" height="11" {} path.line.(class) d="M0 1H24" {} };
        self.legend.push(key(&sample, name));
    }

    pub fn band(&mut self, class: &str, name: &str, lower: &[(f64, f64)], upper: &[(f64, f64)]) {
        if !lower.is_empty() {
            self.lines
                .push(html! { path.area.(class) d=(self.path(lower.iter().chain(upper.iter().rev()))) {} });
            self.legend.push(key(&html! { rect.area.(class) width="24" height="12" {} }, name));
        }
    }

    /// Each with its tooltip. They are dots, or crosses for the class `bad`.
    pub fn points(&mut self, class: &str, name: &str, points: &[(f64, f64, String)]) {
        let shape = |x: &str, y: &str, tip: &str| match class {
            "bad" => html! { text.cross x=(x) y=(y) { title { (tip) } "✕" } },
            _ => html! { circle.dot cx=(x) cy=(y) r="3.5" { title { (tip) } } },
        };
        self.marks.extend(
            points
                .iter()
                .map(|(x, y, tip)| shape(&self.x.across(*x), &self.y.down(*y), tip))
                .collect::<Vec<_>>(),
        );
        self.legend.extend(points.first().map(|_| key(&shape("12", "6", name), name)));
    }

    pub fn moment(&mut self, at: f64) {
        self.marks
            .push(html! { line.moment x1=(self.x.across(at)) x2=(self.x.across(at)) y1="0" y2="100%" {} });
    }

    /// `summary` stands for it where it cannot be seen.
    pub fn draw(&self, summary: &str, x_name: &str) -> Markup {
        html! {
            figure.chart {
                div.plot {
                    svg role="img" aria-label=(summary) {
                        @for (at, label) in &self.y.ticks {
                            line.rule x1="0" x2="100%" y1=(self.y.down(*at)) y2=(self.y.down(*at)) {}
                            text.level x="-8" y=(self.y.down(*at)) { (label) }
                        }
                        (self.x.labels())
                        svg viewBox=(format!("0 0 {SIDE} {SIDE}")) preserveAspectRatio="none" { @for line in &self.lines { (line) } }
                        @for mark in &self.marks { (mark) }
                    }
                }
                figcaption.legend { @for key in &self.legend { (key) } span.axis { (x_name) } }
            }
        }
    }
}

/// An entry of a legend, whose sample is drawn in 24 by 12 pixels.
pub fn key(sample: &Markup, name: &str) -> Markup {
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
