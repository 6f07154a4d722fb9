//! Forecasts the logarithm of one quantity of one kind, by a mixture of experts.
//!
//! New samples wait, and forecasts stay as they are, until there are enough of them or one is a surprise.

mod distribution;
mod mixture;
mod pace;
mod panel;
mod place;
mod product;
mod trend;

use std::sync::Arc;

pub use distribution::Atom;
pub use mixture::Mixture;
pub use panel::Trend;
pub use place::{FeatureNames, Place, PlaceKey};
pub use product::Product;
pub use trend::weighted_median;

use crate::WINDOW;
use crate::stack::Stack;
use mixture::{Beliefs, Losses};
use pace::Pace;
use panel::{Curve, Panel};

/// Up to this many samples, a fit is cheap to repeat and is not kept: such kinds come by the million.
const FEW_SAMPLES: usize = 8;
/// Once the window is full, the log of an input is rounded to a share of their range, up to a limit.
const ROUNDING: (f64, f64) = (1.0 / 48.0, 0.01);
const BRIEF_ROUNDING: (f64, f64) = (1.0 / 12.0, 0.08);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// In bytes. Its upper quantiles matter.
    Memory,
    /// In seconds. Its middle matters.
    Duration,
}

impl Quantity {
    /// Whether two log values are far enough apart to matter, both in ratio and in amount.
    fn differs(self, low: f64, high: f64) -> bool {
        let (log_ratio, amount) = match self {
            Self::Memory => (0.1, f64::from(1 << 20)),
            Self::Duration => (0.5, 0.5),
        };
        high - low > log_ratio && high.exp() - low.exp() > amount
    }
}

/// One run.
#[derive(Clone, Debug)]
pub struct Sample {
    pub place: Place,
    /// The logarithm of the quantity.
    pub value: f64,
    /// How much it counts in a distribution.
    pub weight: f64,
    /// How much an error on it counts against an expert.
    pub stake: f64,
}

#[derive(Clone, Debug)]
pub struct Forecaster {
    quantity: Quantity,
    /// Oldest first: the window that forecasts rest on, then those that wait.
    samples: Vec<Sample>,
    pace: Pace,
    losses: Losses,
    ripe: Option<Box<Ripe>>,
}

/// What is kept only for a kind with more than a few samples.
#[derive(Clone, Debug, Default)]
struct Ripe {
    panel: Option<Panel>,
    stack: Option<Arc<Stack>>,
    /// The losses with those of the waiting samples, which must not affect forecasts yet.
    next_losses: Losses,
}

impl Forecaster {
    pub fn new(quantity: Quantity) -> Self {
        let (samples, losses) = (Vec::new(), Losses::default());
        Self { quantity, samples, pace: Pace::default(), losses, ripe: None }
    }

    /// The samples that forecasts rest on.
    pub fn window(&self) -> &[Sample] {
        &self.samples[..self.samples.len() - self.pace.waiting()]
    }

    /// The number of the window's first sample, among all that there have been.
    pub fn first_serial(&self) -> u64 {
        self.pace.count() - self.samples.len() as u64
    }

    /// Whether answers are worth keeping.
    pub fn is_ripe(&self) -> bool {
        self.ripe.is_some()
    }

    /// Judges the experts on a sample, and returns what they had forecast. In a flood most are passed over.
    pub fn judge(&mut self, sample: &Sample) -> Option<f64> {
        if !self.pace.judges_next() {
            return None;
        }
        let (opinions, beliefs) = self.with_panel_for(&sample.place, |this, panel| {
            (panel.opinions(this.window(), &sample.place, |_, _| true), this.beliefs(panel, &sample.place))
        })?;
        let losses = self.ripe.as_mut().map_or(&mut self.losses, |ripe| &mut ripe.next_losses);
        losses.charge(&opinions, sample, self.quantity);
        Some(Mixture::of(opinions, &beliefs).centre())
    }

    /// Returns whether forecasts have changed.
    pub fn add(&mut self, sample: Sample, seconds: Option<f64>) -> bool {
        let is_surprise = !self.pace.is_eager() && self.is_surprise(&sample);
        if !self.is_ripe() {
            self.samples.reserve_exact(1);
        }
        self.samples.push(sample);
        let is_due = self.pace.add(seconds, is_surprise);
        if is_due {
            self.settle();
        }
        is_due
    }

    /// Whether the sample lies outside all that the best trend has seen.
    fn is_surprise(&mut self, sample: &Sample) -> bool {
        let range = self.with_panel(|this, panel| this.best_at(panel, &sample.place).range_at(&sample.place));
        range.flatten().is_some_and(|(low, high)| {
            self.quantity.differs(high, sample.value) || self.quantity.differs(sample.value, low)
        })
    }

    /// Takes the waiting samples into the window.
    pub fn settle(&mut self) {
        self.pace.settle();
        self.samples.drain(..self.samples.len().saturating_sub(WINDOW));
        if let Some(ripe) = &mut self.ripe {
            ripe.panel = None;
            self.losses = ripe.next_losses.clone();
        } else if self.samples.len() > FEW_SAMPLES {
            self.ripe = Some(Box::new(Ripe { next_losses: self.losses.clone(), ..Ripe::default() }));
        }
    }

    /// The number that the next sample will have.
    pub fn next_serial(&self) -> u64 {
        self.pace.count()
    }

    /// Lowers an earlier sample to `value`, if it is still there and `applies` to its place.
    pub fn correct(&mut self, serial: u64, value: f64, applies: impl Fn(&Place) -> bool) -> bool {
        let index = serial.checked_sub(self.first_serial()).and_then(|index| usize::try_from(index).ok());
        let sample = index.and_then(|index| self.samples.get_mut(index));
        sample
            .filter(|sample| sample.value > value && applies(&sample.place))
            .map(|sample| sample.value = value)
            .is_some()
    }

    pub fn install(&mut self, stack: Stack) {
        if let Some(ripe) = &mut self.ripe {
            (ripe.stack, ripe.panel) = (Some(Arc::new(stack)), None);
        }
    }

    /// `None` without samples.
    pub fn forecast(&mut self, place: &Place) -> Option<Mixture> {
        self.with_panel_for(place, |this, panel| {
            let beliefs = this.beliefs(panel, place);
            let is_believed = |rank, focus| beliefs.of(rank, focus).is_some();
            Mixture::of(panel.opinions(this.window(), place, is_believed), &beliefs)
        })
    }

    /// In a flood, rounds the input up, so that like tasks share one answer.
    pub fn round(&mut self, mut place: Place) -> Place {
        if self.first_serial() > 0
            && let Some(input) = &mut place.input
            && let Some(Some(seen)) = self.with_panel(|_, panel| panel.inputs)
            && seen.range() > 0.0
        {
            let (share, limit) = if self.pace.is_brief() { BRIEF_ROUNDING } else { ROUNDING };
            let step = (seen.range() * share).min(limit);
            *input = (*input / step).ceil() * step;
        }
        place
    }

    /// The trend that has done best, and the ratio of the 95th percentile around it to the median.
    pub fn best_trend(&mut self) -> Option<(Trend, f64)> {
        let latest = self.window().last()?.place.clone();
        self.with_panel(|this, panel| {
            let best = this.best_at(panel, &latest);
            (best.trend.clone(), (best.all.quantiles[2] - best.all.quantiles[0]).exp())
        })
    }

    fn beliefs(&self, panel: &Panel, place: &Place) -> Beliefs {
        self.losses.beliefs(panel, place, self.window().len(), self.quantity)
    }

    fn best_at<'a>(&self, panel: &'a Panel, place: &Place) -> &'a Curve {
        let loss = |curve: &Curve| self.losses.least_of(curve.trend.rank());
        let trends = panel.levels(place).map(|(curve, _)| curve);
        trends.min_by(|a, b| loss(a).total_cmp(&loss(b))).unwrap_or(&panel.trends[0])
    }

    /// Spares a full fit in the commonest case: a few runs of the very task that is asked about.
    fn with_panel_for<T>(&mut self, place: &Place, action: impl FnOnce(&Self, &Panel) -> T) -> Option<T> {
        let window = self.window();
        match !self.is_ripe() && !window.is_empty() && window.iter().all(|sample| sample.place == *place) {
            true => Some(action(self, &Panel::flat(window))),
            false => self.with_panel(action),
        }
    }

    /// Fits the panel if need be. `None` without samples.
    fn with_panel<T>(&mut self, action: impl FnOnce(&Self, &Panel) -> T) -> Option<T> {
        if self.window().is_empty() {
            return None;
        }
        if self.ripe.as_ref().is_none_or(|ripe| ripe.panel.is_none()) {
            let stack = self.ripe.as_ref().and_then(|ripe| ripe.stack.as_ref());
            let panel = Panel::fit(self.window(), self.first_serial(), stack);
            match &mut self.ripe {
                Some(ripe) => ripe.panel = Some(panel),
                None => return Some(action(self, &panel)),
            }
        }
        Some(action(self, self.ripe.as_ref()?.panel.as_ref()?))
    }
}
