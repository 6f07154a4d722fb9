//! The experts, fitted to a window of samples. An expert is a trend, and a choice of the runs that count.

use std::sync::Arc;

use super::distribution::{Atom, Distribution, Histogram};
use super::product::Product;
use super::trend::{Inputs, Line, Points, Power};
use super::{Place, Sample};
use crate::stack::Stack;

pub const TRENDS: usize = 5;
/// The rank of [`Trend::Flat`].
pub const FLAT: usize = 0;
pub const FOCUSES: [Focus; 3] = [Focus::All, Focus::Recent, Focus::Near];

/// The weight of a run, relative to the one after it.
const RECENT_DECAY: f64 = 0.8;
/// The near runs are about this many times the square root of all.
const NEAR_SHARE: f64 = 0.28;
/// A near run also counts by one over the square root of its distance plus this.
const LEAST_DISTANCE: f64 = 0.05;
/// Runs of less relative weight are left out.
const NEGLIGIBLE: f64 = 0.001;
/// Needs often level off, so within the inputs seen a trend gets only this share of its rise above the
/// highest value seen.
const OVERSHOOT_SHARE: f64 = 0.5;
/// However odd a run, it is carried no further than this above both the highest value and the trend.
const MOST_OVERSHOOT: f64 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    All,
    Recent,
    Near,
}

#[derive(Clone, Debug)]
pub enum Trend {
    Flat,
    Power(Power),
    Line(Line),
    Product(Product),
    Stack(Arc<Stack>),
}

impl Trend {
    /// Below [`TRENDS`]. A trend that cannot be fitted yet is judged as the last one before it that can.
    pub fn rank(&self) -> usize {
        match self {
            Self::Flat => FLAT,
            Self::Power(_) => 1,
            Self::Line(_) => 2,
            Self::Product(_) => 3,
            Self::Stack(_) => 4,
        }
    }

    /// The log value, up to a constant. `None` if the place lacks what the trend goes by.
    fn at(&self, place: &Place) -> Option<f64> {
        match self {
            Self::Flat => Some(0.0),
            Self::Power(power) => Some(power.at(place.input?)),
            Self::Line(line) => Some(line.at(place.input?)),
            Self::Product(_) | Self::Stack(_) if place.features.is_empty() => None,
            Self::Product(product) => Some(product.at(place)),
            Self::Stack(stack) => Some(stack.at(place)),
        }
    }
}

/// A trend, and how the samples lie around it.
#[derive(Clone, Debug)]
pub struct Curve {
    pub trend: Trend,
    residuals: Vec<f64>,
    pub all: Histogram,
    recent: Histogram,
    /// The least and the greatest residual.
    extremes: (f64, f64),
}

impl Curve {
    fn new(trend: Trend, samples: &[Sample], first_serial: u64, usual: &Place) -> Self {
        let residual = |(sample, serial): (&Sample, u64)| {
            let held_out = if let Trend::Stack(stack) = &trend { stack.held_out(serial) } else { None };
            sample.value
                - held_out.or_else(|| trend.at(&sample.place)).or_else(|| trend.at(usual)).unwrap_or(0.0)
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

    /// The least and the greatest value that the samples suggest for the place.
    pub fn range_at(&self, place: &Place) -> Option<(f64, f64)> {
        self.trend.at(place).map(|level| (level + self.extremes.0, level + self.extremes.1))
    }
}

/// The residuals in the given order of (index, weight), each also counting `decay` times as much as the one
/// before.
fn histogram(
    samples: &[Sample],
    residuals: &[f64],
    order: impl ExactSizeIterator<Item = (usize, f64)>,
    decay: f64,
) -> Histogram {
    let mut atoms = Vec::with_capacity(order.len());
    let shares = std::iter::successors(Some(1.0), |share| Some(share * decay).filter(|s| *s >= NEGLIGIBLE));
    let atom = |((index, weight), share): ((usize, f64), f64)| Atom {
        value: residuals[index],
        weight: share * weight * samples[index].weight,
    };
    atoms.extend(order.zip(shares).map(atom));
    Histogram::of(atoms)
}

#[derive(Clone, Debug)]
pub struct Opinion {
    pub rank: usize,
    pub focus: Focus,
    pub distribution: Distribution,
}

#[derive(Clone, Debug)]
pub struct Panel {
    /// In order of rank. The flat trend is always there.
    pub trends: Vec<Curve>,
    pub inputs: Option<Inputs>,
    /// The highest log value seen.
    pub highest: f64,
    /// Set if all the samples are at one place.
    only_place: Option<Place>,
}

impl Panel {
    /// `samples` must not be empty. They are numbered from `first_serial`.
    pub fn fit(samples: &[Sample], first_serial: u64, stack: Option<&Arc<Stack>>) -> Self {
        let points = Points::of(samples);
        let inputs = points.as_ref().map(Points::inputs);
        let latest = &samples[samples.len() - 1].place;
        let only_place = samples.iter().all(|sample| sample.place == *latest).then(|| latest.clone());
        let trends = [
            Some(Trend::Flat),
            points.as_ref().map(Power::fit).map(Trend::Power),
            points.as_ref().and_then(Line::fit).map(Trend::Line),
            Product::fit(samples).map(Trend::Product),
            stack.cloned().map(Trend::Stack),
        ];
        // For a sample that lacks what a trend goes by: the middle input, and features that are all missing.
        let usual = Place { input: inputs.map(|inputs| inputs.middle), features: Box::new([None]) };
        let fit = |trend| Curve::new(trend, samples, first_serial, &usual);
        let trends: Vec<Curve> = trends.into_iter().flatten().map(fit).collect();
        Self { highest: trends[0].extremes.1, trends, inputs, only_place }
    }

    /// Is cheaper than a fit, and as good for a place where all the samples are.
    pub fn flat(samples: &[Sample]) -> Self {
        let flat = Curve::new(Trend::Flat, samples, 0, &Place::default());
        let only_place = Some(samples[0].place.clone());
        Self { highest: flat.extremes.1, trends: vec![flat], inputs: None, only_place }
    }

    pub fn is_all_at(&self, place: &Place) -> bool {
        self.only_place.as_ref() == Some(place)
    }

    /// The trends that have something to say of the place, with their levels there.
    pub fn levels(&self, place: &Place) -> impl Iterator<Item = (&Curve, f64)> {
        let count = if self.is_all_at(place) { 1 } else { TRENDS };
        self.trends.iter().take(count).filter_map(|curve| Some((curve, curve.trend.at(place)?)))
    }

    /// By how many e-folds the place's input exceeds all those seen.
    pub fn beyond(&self, place: &Place) -> f64 {
        place.input.zip(self.inputs).map_or(0.0, |(input, seen)| (input - seen.most).max(0.0))
    }

    /// The opinions of the experts that are `wanted`, by rank and focus.
    pub fn opinions(
        &self,
        samples: &[Sample],
        place: &Place,
        wanted: impl Fn(usize, Focus) -> bool,
    ) -> Vec<Opinion> {
        let is_beyond = self.beyond(place) > 0.0;
        let near_decay = 1.0 - 1.0 / (1.0 + NEAR_SHARE * (samples.len() as f64).sqrt());
        let (mut opinions, mut nearest) = (Vec::with_capacity(self.trends.len() * FOCUSES.len()), None);
        for (curve, level) in self.levels(place) {
            let (rank, expected) = (curve.trend.rank(), level + curve.all.quantiles[0]);
            let is_new_ground = is_beyond || matches!(curve.trend, Trend::Product(_) | Trend::Stack(_));
            let share = if is_new_ground { 1.0 } else { OVERSHOOT_SHARE };
            let ceiling = self.highest.max(expected) + MOST_OVERSHOOT;
            let carry = |residual: f64| {
                let value = level + residual;
                value.min(self.highest + share * (value - self.highest)).min(ceiling)
            };
            for focus in FOCUSES.into_iter().filter(|focus| wanted(rank, *focus)) {
                let residuals = match focus {
                    Focus::All => curve.all.clone(),
                    Focus::Recent => curve.recent.clone(),
                    Focus::Near => {
                        let order = nearest.get_or_insert_with(|| nearest_first(samples, place));
                        histogram(samples, &curve.residuals, order.iter().copied(), near_decay)
                    }
                };
                let distribution = Distribution::smooth(residuals.map(carry), samples.len());
                opinions.push(Opinion { rank, focus, distribution });
            }
        }
        opinions
    }
}

/// The indices and weights of the samples nearest to the place. Among equals, the newest comes first.
fn nearest_first(samples: &[Sample], place: &Place) -> Vec<(usize, f64)> {
    const ENOUGH: usize = 32;
    // The bits of a positive float are in the same order as its value.
    let distance = |sample: &Sample| sample.place.squared_distance(place).to_bits();
    let mut order: Vec<_> = samples.iter().map(distance).zip(0..).collect();
    let nearer = |a: &(u64, usize), b: &(u64, usize)| a.0.cmp(&b.0).then(b.1.cmp(&a.1));
    if order.len() > ENOUGH {
        order.select_nth_unstable_by(ENOUGH, nearer);
        order.truncate(ENOUGH);
    }
    order.sort_unstable_by(nearer);
    let weight = |squared: u64| (LEAST_DISTANCE + f64::from_bits(squared).sqrt()).sqrt().recip();
    order.into_iter().map(|(squared, index)| (index, weight(squared))).collect()
}
