//! Forecasts the logarithm of one quantity of one kind, by a mixture of experts.
//!
//! New samples are held back as pending, and forecasts stay as they are, until there are enough of them or one is a
//! surprise. The samples in use are called the window.

mod batching;
mod distribution;
mod experts;
mod median;
mod mixture;
mod position;
mod power_product;
mod sample;
mod stacked_trees;
mod trend;

use std::sync::Arc;

pub use distribution::{Bin, student_tail};
pub use experts::Trend;
pub use mixture::Mixture;
pub use position::{FeatureNames, Position, PositionKey};
pub use power_product::PowerProduct;
pub use sample::{Quantity, Sample};
pub use stacked_trees::StackedTrees;
pub use trend::ASSUMED_POWER;

use batching::Batching;
use experts::{Experts, FittedTrend};
use mixture::{Losses, Weights};
use trend::{Points, Power};

/// How many of a kind's latest observations its forecasts are based on.
pub const WINDOW: usize = 200;
/// Up to this many samples, a fit is cheap to repeat and is not kept, because there may be millions of such kinds.
const FEW_SAMPLES: usize = 8;
/// Inputs show a power once their logs differ by this much.
const TELLING_RANGE: f64 = 0.4;
/// Once the window is full, log inputs are rounded. The step is (a share of the range of inputs, its upper limit).
const ROUNDING: (f64, f64) = (1.0 / 48.0, 0.01);
/// The coarser rounding for kinds whose tasks are brief.
const BRIEF_ROUNDING: (f64, f64) = (1.0 / 12.0, 0.08);

#[derive(Clone, Debug)]
pub struct Forecaster {
    quantity: Quantity,
    /// The window followed by the pending samples, oldest first.
    samples: Vec<Sample>,
    batching: Batching,
    losses: Losses,
    /// The power of the input that is assumed until the inputs have differed enough to show one.
    assumed_power: f64,
    established: Option<Box<Established>>,
}

/// What is kept only for a kind with more than a few samples.
#[derive(Clone, Debug, Default)]
struct Established {
    experts: Option<Experts>,
    trees: Option<Arc<StackedTrees>>,
    /// The losses including the pending samples, which must not affect forecasts yet.
    next_losses: Losses,
}

impl Forecaster {
    pub fn new(quantity: Quantity) -> Self {
        let (samples, losses) = (Vec::new(), Losses::default());
        Self {
            quantity,
            samples,
            batching: Batching::default(),
            losses,
            assumed_power: ASSUMED_POWER,
            established: None,
        }
    }

    /// Returns the samples that forecasts are based on.
    pub fn window(&self) -> &[Sample] {
        &self.samples[..self.samples.len() - self.batching.pending()]
    }

    /// Returns the serial number of the window's first sample. Samples are numbered from 0 as they are added.
    pub fn first_serial(&self) -> u64 {
        self.batching.count() - self.samples.len() as u64
    }

    /// Sets the power of the input to assume from the next fit on.
    pub fn assume_power(&mut self, power: f64) {
        self.assumed_power = power;
    }

    /// Returns the power of the input with which the quantity grows, if the inputs differ enough to show one.
    pub fn measured_power(&self) -> Option<f64> {
        let points = Points::of(self.window()).filter(|points| points.inputs().range() >= TELLING_RANGE)?;
        Some(Power::fit(&points, self.assumed_power).power)
    }

    /// Returns how widely the samples lie above the best trend for this position, and how far its input lies above
    /// the largest one seen. Both are logs.
    pub fn spread_and_beyond(&mut self, position: &Position) -> Option<(f64, f64)> {
        self.with_experts_for(position, |this, experts| {
            let [median, _, highest] = this.best_at(experts, position).all.quantiles;
            (highest - median, experts.beyond(position))
        })
    }

    /// Returns whether the kind has enough samples for fits and estimates to be worth caching.
    pub fn is_established(&self) -> bool {
        self.established.is_some()
    }

    /// Scores the experts on a new sample, and returns what their mixture had forecast for it. When samples come in
    /// large batches, most are skipped and give `None`.
    pub fn score(&mut self, sample: &Sample) -> Option<f64> {
        if !self.batching.scores_next() {
            return None;
        }
        let (forecasts, weights) = self.with_experts_for(&sample.position, |this, experts| {
            let forecasts = experts.forecasts(this.window(), &sample.position, |_, _| true);
            (forecasts, this.weights(experts, &sample.position))
        })?;
        let losses =
            self.established.as_mut().map_or(&mut self.losses, |established| &mut established.next_losses);
        losses.record(&forecasts, sample, self.quantity);
        Some(Mixture::of(forecasts, &weights).centre())
    }

    /// Adds a sample, and returns whether forecasts have changed. `seconds` is how long its attempt ran.
    pub fn add(&mut self, sample: Sample, seconds: Option<f64>) -> bool {
        let is_surprise = !self.batching.is_eager() && self.is_surprise(&sample);
        if !self.is_established() {
            self.samples.reserve_exact(1);
        }
        self.samples.push(sample);
        let is_due = self.batching.add(seconds, is_surprise);
        if is_due {
            self.flush();
        }
        is_due
    }

    /// Returns whether the sample lies well outside the range of residuals around the best trend.
    fn is_surprise(&mut self, sample: &Sample) -> bool {
        let range = self
            .with_experts(|this, experts| this.best_at(experts, &sample.position).range_at(&sample.position));
        range.flatten().is_some_and(|(low, high)| {
            self.quantity.differs(high, sample.value) || self.quantity.differs(sample.value, low)
        })
    }

    /// Moves the pending samples into the window.
    pub fn flush(&mut self) {
        self.batching.flush();
        self.samples.drain(..self.samples.len().saturating_sub(WINDOW));
        if let Some(established) = &mut self.established {
            established.experts = None;
            self.losses = established.next_losses.clone();
        } else if self.samples.len() > FEW_SAMPLES {
            self.established =
                Some(Box::new(Established { next_losses: self.losses.clone(), ..Established::default() }));
        }
    }

    /// Returns the serial number that the next sample will have.
    pub fn next_serial(&self) -> u64 {
        self.batching.count()
    }

    /// Lowers an earlier sample to `value`, if it is still kept and `applies` accepts its position. Returns whether
    /// it was lowered.
    pub fn correct(&mut self, serial: u64, value: f64, applies: impl Fn(&Position) -> bool) -> bool {
        let index = serial.checked_sub(self.first_serial()).and_then(|index| usize::try_from(index).ok());
        match index.and_then(|index| self.samples.get_mut(index)) {
            Some(sample) if sample.value > value && applies(&sample.position) => {
                sample.value = value;
                true
            }
            _ => false,
        }
    }

    pub fn install(&mut self, trees: StackedTrees) {
        if let Some(established) = &mut self.established {
            established.trees = Some(Arc::new(trees));
            established.experts = None;
        }
    }

    /// Returns `None` without samples.
    pub fn forecast(&mut self, position: &Position) -> Option<Mixture> {
        self.with_experts_for(position, |this, experts| {
            let weights = this.weights(experts, position);
            let has_weight = |trend_index, subset| weights.of(trend_index, subset).is_some();
            Mixture::of(experts.forecasts(this.window(), position, has_weight), &weights)
        })
    }

    /// Rounds the input size up once the window is full, so that similar tasks share one cached estimate.
    pub fn round(&mut self, mut position: Position) -> Position {
        if self.first_serial() > 0
            && let Some(input) = &mut position.input
            && let Some(Some(seen)) = self.with_experts(|_, experts| experts.inputs)
            && seen.range() > 0.0
        {
            let (share, limit) = if self.batching.is_brief() { BRIEF_ROUNDING } else { ROUNDING };
            let step = (seen.range() * share).min(limit);
            *input = (*input / step).ceil() * step;
        }
        position
    }

    /// Returns the trend with the least loss, and the ratio of the 95th percentile to the median around it.
    pub fn best_trend(&mut self) -> Option<(Trend, f64)> {
        let latest = self.window().last()?.position.clone();
        self.with_experts(|this, experts| {
            let best = this.best_at(experts, &latest);
            (best.trend.clone(), (best.all.quantiles[2] - best.all.quantiles[0]).exp())
        })
    }

    fn weights(&self, experts: &Experts, position: &Position) -> Weights {
        self.losses.weights(experts, position, self.window().len(), self.quantity)
    }

    fn best_at<'a>(&self, experts: &'a Experts, position: &Position) -> &'a FittedTrend {
        let loss = |fitted: &FittedTrend| self.losses.least_of(fitted.trend.index());
        let trends = experts.levels(position).map(|(fitted, _)| fitted);
        trends.min_by(|a, b| loss(a).total_cmp(&loss(b))).unwrap_or(&experts.trends[0])
    }

    /// Like [`Self::with_experts`], but skips the full fit in the commonest case, where a few samples all lie at the
    /// position that is asked about.
    fn with_experts_for<T>(
        &mut self,
        position: &Position,
        action: impl FnOnce(&Self, &Experts) -> T,
    ) -> Option<T> {
        let window = self.window();
        if !self.is_established()
            && !window.is_empty()
            && window.iter().all(|sample| sample.position == *position)
        {
            return Some(action(self, &Experts::flat(window)));
        }
        self.with_experts(action)
    }

    /// Calls `action` with the experts, which are fitted first if need be. Returns `None` without samples.
    fn with_experts<T>(&mut self, action: impl FnOnce(&Self, &Experts) -> T) -> Option<T> {
        if self.window().is_empty() {
            return None;
        }
        if self.established.as_ref().is_none_or(|established| established.experts.is_none()) {
            let trees = self.established.as_ref().and_then(|established| established.trees.as_ref());
            let experts = Experts::fit(self.window(), self.first_serial(), trees, self.assumed_power);
            match &mut self.established {
                Some(established) => established.experts = Some(experts),
                None => return Some(action(self, &experts)),
            }
        }
        Some(action(self, self.established.as_ref()?.experts.as_ref()?))
    }
}
