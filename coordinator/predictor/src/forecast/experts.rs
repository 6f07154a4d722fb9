//! The experts, fitted to a window of samples.
//!
//! An expert is a trend together with a subset of the samples. It forecasts the trend's value at the new position,
//! plus the residuals of that subset around the trend.

use std::sync::Arc;

use super::distribution::{Bin, Distribution, Histogram};
use super::position::Position;
use super::power_product::PowerProduct;
use super::sample::Sample;
use super::stacked_trees::StackedTrees;
use super::trend::{Inputs, Line, Points, Power};

pub const TRENDS: usize = 5;
/// The index of [`Trend::Flat`].
pub const FLAT: usize = 0;
pub const SUBSETS: [Subset; 3] = [Subset::All, Subset::Recent, Subset::Near];

/// In the recent subset, the weight of a run relative to the run after it.
const RECENT_DECAY: f64 = 0.8;
/// The near subset has about this many times √n of the n runs.
const NEAR_SHARE: f64 = 0.28;
/// A run in the near subset is also weighted by `1 / √(distance + MIN_DISTANCE)`.
const MIN_DISTANCE: f64 = 0.05;
/// Runs whose relative weight is below this are left out.
const NEGLIGIBLE: f64 = 0.001;
/// Needs often level off. So within the range of inputs seen, a forecast keeps only this share of its rise above the
/// highest value seen.
const OVERSHOOT_SHARE: f64 = 0.5;
/// No residual takes a forecast further than this above both the highest value seen and the trend.
const MAX_OVERSHOOT: f64 = 0.7;

/// The samples whose residuals an expert uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subset {
    All,
    Recent,
    Near,
}

#[derive(Clone, Debug)]
pub enum Trend {
    Flat,
    Power(Power),
    Line(Line),
    Product(PowerProduct),
    StackedTrees(Arc<StackedTrees>),
}

impl Trend {
    /// Returns the trend's index, which is below [`TRENDS`]. Simpler trends come first.
    pub fn index(&self) -> usize {
        match self {
            Self::Flat => FLAT,
            Self::Power(_) => 1,
            Self::Line(_) => 2,
            Self::Product(_) => 3,
            Self::StackedTrees(_) => 4,
        }
    }

    /// Returns the log value, up to a constant. Returns `None` if the position lacks the input size or the features
    /// that the trend needs.
    fn at(&self, position: &Position) -> Option<f64> {
        match self {
            Self::Flat => Some(0.0),
            Self::Power(power) => Some(power.at(position.input?)),
            Self::Line(line) => Some(line.at(position.input?)),
            Self::Product(_) | Self::StackedTrees(_) if position.features.is_empty() => None,
            Self::Product(product) => Some(product.at(position)),
            Self::StackedTrees(trees) => Some(trees.at(position)),
        }
    }
}

/// A trend with the residuals of the samples around it.
#[derive(Clone, Debug)]
pub struct FittedTrend {
    pub trend: Trend,
    residuals: Vec<f64>,
    pub all: Histogram,
    recent: Histogram,
    /// The least and the greatest residual.
    extremes: (f64, f64),
}

impl FittedTrend {
    fn new(trend: Trend, samples: &[Sample], first_serial: u64, usual: &Position) -> Self {
        let residual = |(sample, serial): (&Sample, u64)| {
            let held_out =
                if let Trend::StackedTrees(trees) = &trend { trees.held_out(serial) } else { None };
            sample.value
                - held_out.or_else(|| trend.at(&sample.position)).or_else(|| trend.at(usual)).unwrap_or(0.0)
        };
        let residuals: Vec<f64> = samples.iter().zip(first_serial..).map(residual).collect();
        let newest_first = || (0..samples.len()).rev().map(|index| (index, 1.0));
        Self {
            all: histogram(samples, &residuals, newest_first(), 1.0),
            recent: histogram(samples, &residuals, newest_first(), RECENT_DECAY),
            extremes: residuals
                .iter()
                .fold((f64::MAX, f64::MIN), |(low, high), r| (low.min(*r), high.max(*r))),
            trend,
            residuals,
        }
    }

    /// Returns the least and the greatest value that the residuals suggest at this position.
    pub fn range_at(&self, position: &Position) -> Option<(f64, f64)> {
        self.trend.at(position).map(|level| (level + self.extremes.0, level + self.extremes.1))
    }
}

/// Builds a histogram of the residuals that `order` lists as (index, weight). Each counts `decay` times as much as
/// the one listed before it.
fn histogram(
    samples: &[Sample],
    residuals: &[f64],
    order: impl ExactSizeIterator<Item = (usize, f64)>,
    decay: f64,
) -> Histogram {
    let mut bins = Vec::with_capacity(order.len());
    let shares = std::iter::successors(Some(1.0), |share| Some(share * decay).filter(|s| *s >= NEGLIGIBLE));
    let bin = |((index, weight), share): ((usize, f64), f64)| Bin {
        value: residuals[index],
        weight: share * weight * samples[index].weight,
    };
    bins.extend(order.zip(shares).map(bin));
    Histogram::of(bins)
}

/// The forecast of one expert.
#[derive(Clone, Debug)]
pub struct ExpertForecast {
    pub trend_index: usize,
    pub subset: Subset,
    pub distribution: Distribution,
}

#[derive(Clone, Debug)]
pub struct Experts {
    /// The trends that could be fitted, in the order of their indices. The flat trend is always among them.
    pub trends: Vec<FittedTrend>,
    pub inputs: Option<Inputs>,
    /// The highest log value seen.
    pub highest: f64,
    /// The position of the samples, if they all have the same.
    only_position: Option<Position>,
}

impl Experts {
    /// `samples` must not be empty. They are numbered from `first_serial`.
    pub fn fit(
        samples: &[Sample],
        first_serial: u64,
        trees: Option<&Arc<StackedTrees>>,
        assumed_power: f64,
    ) -> Self {
        let points = Points::of(samples);
        let inputs = points.as_ref().map(Points::inputs);
        let latest = &samples[samples.len() - 1].position;
        let only_position = samples.iter().all(|sample| sample.position == *latest).then(|| latest.clone());
        let trends = [
            Some(Trend::Flat),
            points.as_ref().map(|points| Power::fit(points, assumed_power)).map(Trend::Power),
            points.as_ref().and_then(Line::fit).map(Trend::Line),
            PowerProduct::fit(samples).map(Trend::Product),
            trees.cloned().map(Trend::StackedTrees),
        ];
        // A sample that lacks what a trend needs is placed here: at the median input, with every feature missing.
        let usual = Position { input: inputs.map(|inputs| inputs.middle), features: Box::new([None]) };
        let fit = |trend| FittedTrend::new(trend, samples, first_serial, &usual);
        let trends: Vec<FittedTrend> = trends.into_iter().flatten().map(fit).collect();
        Self { highest: trends[0].extremes.1, trends, inputs, only_position }
    }

    /// Fits only the flat trend. That is cheaper than [`Self::fit`], and as good for a position that all the samples
    /// share.
    pub fn flat(samples: &[Sample]) -> Self {
        let flat = FittedTrend::new(Trend::Flat, samples, 0, &Position::default());
        let only_position = Some(samples[0].position.clone());
        Self { highest: flat.extremes.1, trends: vec![flat], inputs: None, only_position }
    }

    pub fn is_all_at(&self, position: &Position) -> bool {
        self.only_position.as_ref() == Some(position)
    }

    /// Returns the trends that can forecast this position, each with its value there.
    pub fn levels(&self, position: &Position) -> impl Iterator<Item = (&FittedTrend, f64)> {
        let count = if self.is_all_at(position) { 1 } else { TRENDS };
        self.trends.iter().take(count).filter_map(|fitted| Some((fitted, fitted.trend.at(position)?)))
    }

    /// Returns how far the position's log input lies above the largest one seen, or zero.
    pub fn beyond(&self, position: &Position) -> f64 {
        position.input.zip(self.inputs).map_or(0.0, |(input, seen)| (input - seen.most).max(0.0))
    }

    /// Returns the forecasts of the experts that `wanted` accepts, ordered by trend and then by subset.
    pub fn forecasts(
        &self,
        samples: &[Sample],
        position: &Position,
        wanted: impl Fn(usize, Subset) -> bool,
    ) -> Vec<ExpertForecast> {
        let is_beyond = self.beyond(position) > 0.0;
        let near_decay = 1.0 - 1.0 / (1.0 + NEAR_SHARE * (samples.len() as f64).sqrt());
        let (mut forecasts, mut nearest) = (Vec::with_capacity(self.trends.len() * SUBSETS.len()), None);
        for (fitted, level) in self.levels(position) {
            let (trend_index, expected) = (fitted.trend.index(), level + fitted.all.quantiles[0]);
            let is_extrapolated =
                is_beyond || matches!(fitted.trend, Trend::Product(_) | Trend::StackedTrees(_));
            let share = if is_extrapolated { 1.0 } else { OVERSHOOT_SHARE };
            let ceiling = self.highest.max(expected) + MAX_OVERSHOOT;
            let to_value = |residual: f64| {
                let value = level + residual;
                value.min(self.highest + share * (value - self.highest)).min(ceiling)
            };
            for subset in SUBSETS.into_iter().filter(|subset| wanted(trend_index, *subset)) {
                let residuals = match subset {
                    Subset::All => fitted.all.clone(),
                    Subset::Recent => fitted.recent.clone(),
                    Subset::Near => {
                        let order = nearest.get_or_insert_with(|| nearest_first(samples, position));
                        histogram(samples, &fitted.residuals, order.iter().copied(), near_decay)
                    }
                };
                let distribution = Distribution::smooth(residuals.map(to_value), samples.len());
                forecasts.push(ExpertForecast { trend_index, subset, distribution });
            }
        }
        forecasts
    }
}

/// Returns the indices and weights of the samples nearest to the position. At equal distance, the newest comes
/// first.
fn nearest_first(samples: &[Sample], position: &Position) -> Vec<(usize, f64)> {
    const MAX_NEAREST: usize = 32;
    // The bits of a positive float are in the same order as its value.
    let distance = |sample: &Sample| sample.position.squared_distance(position).to_bits();
    let mut order: Vec<_> = samples.iter().map(distance).zip(0..).collect();
    let nearer = |a: &(u64, usize), b: &(u64, usize)| a.0.cmp(&b.0).then(b.1.cmp(&a.1));
    if order.len() > MAX_NEAREST {
        order.select_nth_unstable_by(MAX_NEAREST, nearer);
        order.truncate(MAX_NEAREST);
    }
    order.sort_unstable_by(nearer);
    let weight = |squared: u64| (MIN_DISTANCE + f64::from_bits(squared).sqrt()).sqrt().recip();
    order.into_iter().map(|(squared, index)| (index, weight(squared))).collect()
}
