//! Robust trends of a quantity against the input size. Their inputs and results are logarithms.

use super::median::{median, weighted_median};
use super::sample::Sample;

/// No trend grows faster than this power of the input.
pub const MAX_POWER: f64 = 2.0;
/// Growth that is faster than linear is rare. So the highest power allowed starts at 1, and rises by this with each
/// sample.
const STEEPER_PER_POINT: f64 = 0.05;
/// The power that is assumed if neither a kind nor its relatives have shown one.
pub const ASSUMED_POWER: f64 = 0.5;
/// The sum of squares of log inputs at which the measured power counts as much as the assumed one.
const ASSUMPTION_WEIGHT: f64 = 0.015;
/// A trend is extrapolated for this many times the range of the inputs seen, plus [`MIN_REACH`].
const REACH: f64 = 8.0;
const MIN_REACH: f64 = 3.0;
/// Up to this many points, a slope is taken from every pair of them.
const FEW_POINTS: usize = 16;
/// A pair counts at most this many times as much as the median pair.
const MAX_PAIR_WEIGHT: f64 = 3.0;

/// The samples that have an input size, as (log input, log value) in order of input. There is at least one.
pub struct Points(Vec<(f64, f64)>);

impl Points {
    pub fn of(samples: &[Sample]) -> Option<Self> {
        let mut points: Vec<_> =
            samples.iter().filter_map(|sample| Some((sample.position.input?, sample.value))).collect();
        points.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        (!points.is_empty()).then_some(Self(points))
    }

    pub fn inputs(&self) -> Inputs {
        let input = |index: usize| self.0[index].0;
        Inputs { least: input(0), middle: input(self.0.len() / 2), most: input(self.0.len() - 1) }
    }
}

/// The least, the median and the greatest of the log inputs seen.
#[derive(Clone, Copy, Debug)]
pub struct Inputs {
    pub least: f64,
    pub middle: f64,
    pub most: f64,
}

impl Inputs {
    pub fn range(self) -> f64 {
        self.most - self.least
    }

    /// Limits how far a trend is extrapolated. Inputs that hardly differ say little about one that is a million
    /// times as large.
    fn within_reach(self, input: f64) -> f64 {
        let reach = MIN_REACH + REACH * self.range();
        input.clamp(self.least - reach, self.most + reach)
    }
}

/// The trend `value = fixed + slope × input`.
#[derive(Clone, Debug)]
pub struct Line {
    pub fixed: f64,
    pub slope: f64,
    inputs: Inputs,
    least_value: f64,
}

impl Line {
    /// Returns `None` unless the value rises with the input.
    pub fn fit(points: &Points) -> Option<Self> {
        let inputs = Some(points.inputs()).filter(|inputs| inputs.range() > 0.0)?;
        let plain: Vec<_> = points.0.iter().map(|(input, value)| (input.exp(), value.exp())).collect();
        let slope = median_slope(&plain).filter(|slope| *slope > 0.0)?;
        let fixed = median(plain.iter().map(|(input, value)| value - slope * input).collect())?;
        let least_value = plain.iter().map(|point| point.1).fold(f64::MAX, f64::min);
        Some(Self { fixed, slope, inputs, least_value })
    }

    /// Returns the power of the input that would rise as much as the line does over the inputs seen.
    pub fn power(&self) -> f64 {
        (self.at(self.inputs.most) - self.at(self.inputs.least)) / self.inputs.range()
    }

    pub fn at(&self, input: f64) -> f64 {
        let input = self.inputs.within_reach(input);
        let on_line = |input: f64| self.fixed + self.slope * input.exp();
        if self.fixed >= 0.0 {
            return on_line(input).ln();
        }
        // A line with a negative fixed part is too steep outside the inputs seen, so there the value is taken to be
        // proportional to the input.
        let within = input.clamp(self.inputs.least, self.inputs.most);
        on_line(within).max(self.least_value).ln() + (input - within)
    }
}

/// The trend `value ∝ input ^ power`.
#[derive(Clone, Debug)]
pub struct Power {
    pub power: f64,
    inputs: Inputs,
}

impl Power {
    /// `assumed` is the power to take until the inputs have differed enough to show one.
    pub fn fit(points: &Points, assumed: f64) -> Self {
        let inputs = points.inputs();
        let evidence: f64 = points.0.iter().map(|point| (point.0 - inputs.middle).powi(2)).sum();
        let steepest = (1.0 + STEEPER_PER_POINT * points.0.len() as f64).min(MAX_POWER);
        let measured = median_slope(&points.0).unwrap_or(0.0).clamp(0.0, steepest);
        let trust = evidence / (evidence + ASSUMPTION_WEIGHT);
        Self { power: trust * measured + (1.0 - trust) * assumed, inputs }
    }

    pub fn at(&self, input: f64) -> f64 {
        self.power * self.inputs.within_reach(input)
    }
}

/// The Theil-Sen estimator, with each pair of points weighted by their distance. With many points, it pairs only
/// those that are half the list apart.
fn median_slope(points: &[(f64, f64)]) -> Option<f64> {
    let count = points.len();
    let gaps = if count <= FEW_POINTS { 1..count } else { count / 2..count / 2 + 1 };
    let pairs = gaps.flat_map(|gap| points.iter().zip(&points[gap..]));
    let slopes = pairs.filter(|(a, b)| b.0 > a.0).map(|(a, b)| ((b.1 - a.1) / (b.0 - a.0), b.0 - a.0));
    let mut slopes: Vec<_> = slopes.collect();
    // The pairs of one outlier must not outweigh all the others.
    let most_weight = MAX_PAIR_WEIGHT * median(slopes.iter().map(|slope| slope.1).collect())?;
    for (_, weight) in &mut slopes {
        *weight = weight.min(most_weight);
    }
    weighted_median(slopes)
}
