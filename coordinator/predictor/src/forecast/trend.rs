//! Robust curves of a quantity against input size. All take and give logarithms.

use super::Sample;

/// No trend grows faster than this power of the input.
pub const STEEPEST: f64 = 2.0;
/// Growth faster than in proportion is rare, and takes more points to be believed.
const STEEPER_PER_POINT: f64 = 0.05;
/// The power that is assumed until inputs have differed enough to show one.
const ASSUMED_POWER: f64 = 0.5;
/// The sum of squares of log inputs at which the measured power counts as much as the assumed one.
const ASSUMPTION_WEIGHT: f64 = 0.015;
/// A power is followed for this many times the range of the inputs seen, plus [`LEAST_REACH`].
const REACH: f64 = 8.0;
const LEAST_REACH: f64 = 3.0;
/// Up to this many points, a slope is taken from every pair of them.
const FEW_POINTS: usize = 16;
/// A pair counts at most this many times as much as the median pair.
const MOST_PAIR_WEIGHT: f64 = 3.0;

/// The samples that have an input, as (log input, log value) in order of input. Never empty.
pub struct Points(Vec<(f64, f64)>);

impl Points {
    pub fn of(samples: &[Sample]) -> Option<Self> {
        let mut points: Vec<_> =
            samples.iter().filter_map(|sample| Some((sample.place.input?, sample.value))).collect();
        points.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        (!points.is_empty()).then_some(Self(points))
    }

    pub fn inputs(&self) -> Inputs {
        let input = |index: usize| self.0[index].0;
        Inputs { least: input(0), middle: input(self.0.len() / 2), most: input(self.0.len() - 1) }
    }
}

/// The log inputs that have been seen.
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

    /// Inputs that hardly differ say little about one that is a million times as large.
    fn within_reach(self, input: f64) -> f64 {
        let reach = LEAST_REACH + REACH * self.range();
        input.clamp(self.least - reach, self.most + reach)
    }
}

/// value = fixed + slope × input.
#[derive(Clone, Debug)]
pub struct Line {
    pub fixed: f64,
    pub slope: f64,
    inputs: Inputs,
    least_value: f64,
}

impl Line {
    /// `None` unless the value rises with the input.
    pub fn fit(points: &Points) -> Option<Self> {
        let inputs = Some(points.inputs()).filter(|inputs| inputs.range() > 0.0)?;
        let plain: Vec<_> = points.0.iter().map(|(input, value)| (input.exp(), value.exp())).collect();
        let slope = median_slope(&plain).filter(|slope| *slope > 0.0)?;
        let fixed = median(plain.iter().map(|(input, value)| value - slope * input).collect())?;
        let least_value = plain.iter().map(|point| point.1).fold(f64::MAX, f64::min);
        Some(Self { fixed, slope, inputs, least_value })
    }

    /// The power of the input that would rise as much over the inputs seen.
    pub fn power(&self) -> f64 {
        (self.at(self.inputs.most) - self.at(self.inputs.least)) / self.inputs.range()
    }

    pub fn at(&self, input: f64) -> f64 {
        let input = self.inputs.within_reach(input);
        let on_line = |input: f64| self.fixed + self.slope * input.exp();
        if self.fixed >= 0.0 {
            return on_line(input).ln();
        }
        // A line that cuts the axis is too steep at both ends, so there it gives way to proportion.
        let within = input.clamp(self.inputs.least, self.inputs.most);
        on_line(within).max(self.least_value).ln() + (input - within)
    }
}

/// value ∝ input ^ power.
#[derive(Clone, Debug)]
pub struct Power {
    pub power: f64,
    inputs: Inputs,
}

impl Power {
    pub fn fit(points: &Points) -> Self {
        let inputs = points.inputs();
        let evidence: f64 = points.0.iter().map(|point| (point.0 - inputs.middle).powi(2)).sum();
        let steepest = (1.0 + STEEPER_PER_POINT * points.0.len() as f64).min(STEEPEST);
        let measured = median_slope(&points.0).unwrap_or(0.0).clamp(0.0, steepest);
        let trust = evidence / (evidence + ASSUMPTION_WEIGHT);
        Self { power: trust * measured + (1.0 - trust) * ASSUMED_POWER, inputs }
    }

    pub fn at(&self, input: f64) -> f64 {
        self.power * self.inputs.within_reach(input)
    }
}

/// Theil and Sen's estimator, with each pair weighted by how far apart it is. Of many points it pairs only
/// those half the list apart.
fn median_slope(points: &[(f64, f64)]) -> Option<f64> {
    let count = points.len();
    let gaps = if count <= FEW_POINTS { 1..count } else { count / 2..count / 2 + 1 };
    let pairs = gaps.flat_map(|gap| points.iter().zip(&points[gap..]));
    let slopes = pairs.filter(|(a, b)| b.0 > a.0).map(|(a, b)| ((b.1 - a.1) / (b.0 - a.0), b.0 - a.0));
    let mut slopes: Vec<_> = slopes.collect();
    // The pairs of one wild point must not outweigh all the others.
    let most_weight = MOST_PAIR_WEIGHT * median(slopes.iter().map(|slope| slope.1).collect())?;
    slopes.iter_mut().for_each(|slope| slope.1 = slope.1.min(most_weight));
    weighted_median(slopes)
}

/// Of (value, weight).
pub fn weighted_median(mut values: Vec<(f64, f64)>) -> Option<f64> {
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut to_half = values.iter().map(|value| value.1).sum::<f64>() / 2.0;
    let middle = values.iter().find(|value| {
        to_half -= value.1;
        to_half < 0.0
    });
    middle.map(|value| value.0)
}

/// The upper one, of an even number.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}
