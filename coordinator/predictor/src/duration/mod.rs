//! The model of one kind's duration.
//!
//! log seconds = the forecast for the task + the slowness of the node + the effect of crowding. The last two
//! together are called the node effect. Crowding is the log of the number of attempts on the node.

mod nodes;

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::ids::NodeName;
use highwater_common::units::duration::from_seconds;

pub use nodes::NodeSpeeds;

use crate::DurationEstimate;
use crate::forecast::{Forecaster, Position, Quantity, Sample};

/// No estimate is more than this many times the longest run in the window, or less than the shortest divided by this.
/// A trend from large inputs does not show the time that a program takes to start.
const MAX_FACTOR: f64 = 4.0;
/// Shorter runs count as this long.
const MIN_SECONDS: f64 = 0.001;
/// The error of one run is clipped to this, in natural logs.
const MAX_ERROR: f64 = 1.0;
/// The deviation, relative to the mean, that is assumed before any error has been measured.
const ASSUMED_DEVIATION: f64 = 0.25;
/// Running means cover about this many of the latest runs.
const AVERAGED_RUNS: f64 = 40.0;
/// A ridge term that keeps the effect of crowding near zero until crowding has varied.
const CROWDING_RIDGE: f64 = 1.0;

/// Running means over a kind's latest runs.
#[derive(Clone, Copy, Debug, Default)]
struct RunningStats {
    runs: f64,
    crowding: f64,
    crowding_variance: f64,
    crowding_covariance: f64,
    /// The mean node effect, in log seconds.
    node_effect: f64,
    node_effect_variance: f64,
    /// The mean squared error of the log duration, after the node effect has been taken out.
    squared_error: f64,
}

impl RunningStats {
    /// Returns what this crowding adds to the log duration, relative to the kind's usual crowding.
    fn crowding_effect(&self, crowding: Option<f64>) -> f64 {
        let power = self.crowding_covariance / (self.crowding_variance + CROWDING_RIDGE / self.runs.max(1.0));
        crowding.map_or(0.0, |crowding| power.clamp(0.0, 1.5) * (crowding - self.crowding))
    }

    fn deviation(&self, extra_variance: f64) -> f64 {
        let errors = (self.runs - 1.0).max(0.0);
        let variance = (ASSUMED_DEVIATION.powi(2) + self.squared_error * self.runs) / (errors + 1.0);
        (variance + extra_variance).sqrt()
    }

    /// Adds one run. `error` is what remains of its log duration after the forecast and `node_effect`.
    fn add(&mut self, node_effect: f64, crowding: Option<f64>, error: f64) {
        let is_first = self.runs == 0.0;
        let crowding_effect = self.crowding_effect(crowding);
        self.runs = (self.runs + 1.0).min(AVERAGED_RUNS);
        let rate = 1.0 / self.runs;
        let update = |mean: &mut f64, value: f64| *mean += rate * (value - *mean);
        if let Some(crowding) = crowding {
            let unusual = if is_first { 0.0 } else { crowding - self.crowding };
            update(&mut self.crowding_variance, unusual * unusual);
            update(&mut self.crowding_covariance, unusual * (error + crowding_effect));
            update(&mut self.crowding, crowding);
        }
        update(&mut self.node_effect, node_effect);
        update(&mut self.node_effect_variance, (node_effect - self.node_effect).powi(2));
        update(&mut self.squared_error, error * error);
    }
}

fn crowding(co_running: f64) -> Option<f64> {
    (0.0..1e6).contains(&co_running).then(|| co_running.ln_1p())
}

/// The forecast of a task's duration, to which a node effect has yet to be added.
#[derive(Clone, Copy, Debug)]
pub struct DurationForecast {
    log_seconds: f64,
    shortest_seconds: f64,
    longest_seconds: f64,
    stats: RunningStats,
}

impl DurationForecast {
    pub fn anywhere(&self) -> DurationEstimate {
        self.estimate(self.stats.node_effect, self.stats.node_effect_variance)
    }

    pub fn on(&self, node: &NodeName, co_running: f64, speeds: &NodeSpeeds) -> DurationEstimate {
        self.estimate(speeds.slowness(node) + self.stats.crowding_effect(crowding(co_running)), 0.0)
    }

    fn estimate(&self, node_effect: f64, node_effect_variance: f64) -> DurationEstimate {
        let (least, most) = (self.shortest_seconds / MAX_FACTOR, self.longest_seconds * MAX_FACTOR);
        let seconds = (self.log_seconds + node_effect).exp().max(least).min(most);
        let deviation = seconds * self.stats.deviation(node_effect_variance);
        DurationEstimate { mean: from_seconds(seconds), deviation: from_seconds(deviation) }
    }
}

#[derive(Clone, Debug)]
pub struct DurationModel {
    pub forecaster: Forecaster,
    stats: RunningStats,
    /// While samples are pending, estimates use this copy of the statistics from before those samples.
    stats_in_use: Option<Box<RunningStats>>,
}

impl Default for DurationModel {
    fn default() -> Self {
        Self {
            forecaster: Forecaster::new(Quantity::Duration),
            stats: RunningStats::default(),
            stats_in_use: None,
        }
    }
}

impl DurationModel {
    /// Returns whether estimates have changed.
    pub fn observe(
        &mut self,
        position: &Position,
        observation: &Observation,
        speeds: &mut NodeSpeeds,
    ) -> bool {
        let (Outcome::Succeeded, Some(duration)) = (observation.outcome, observation.duration) else {
            return false;
        };
        if self.forecaster.is_established() {
            self.stats_in_use.get_or_insert_with(|| Box::new(self.stats));
        }
        let seconds = duration.as_secs_f64().max(MIN_SECONDS);
        let (node, crowding) = (observation.node.as_ref(), observation.co_running.and_then(crowding));
        let node_effect =
            node.map_or(0.0, |node| speeds.slowness(node)) + self.stats.crowding_effect(crowding);
        let loss_weight = seconds.sqrt();
        let sample = Sample {
            position: position.clone(),
            value: seconds.ln() - node_effect,
            weight: 1.0,
            loss_weight,
        };
        let forecast = self.forecaster.score(&sample);
        let error = forecast.map(|forecast| (sample.value - forecast).clamp(-MAX_ERROR, MAX_ERROR));
        if let (Some(node), Some(error)) = (node, error) {
            speeds.correct(node, error);
        }
        if error.is_some() || self.stats.runs == 0.0 {
            self.stats.add(node_effect, crowding, error.unwrap_or(0.0));
        }
        let has_changed = self.forecaster.add(sample, Some(seconds));
        if has_changed {
            self.stats_in_use = None;
        }
        has_changed
    }

    pub fn flush(&mut self) {
        self.forecaster.flush();
        self.stats_in_use = None;
    }

    pub fn forecast(&mut self, position: &Position) -> Option<DurationForecast> {
        let log_seconds = self.forecaster.forecast(position)?.centre();
        let stats = *self.stats_in_use.as_deref().unwrap_or(&self.stats);
        let values = self.forecaster.window().iter().map(|sample| sample.value);
        let extremes = [values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max)];
        let [shortest_seconds, longest_seconds] = extremes.map(|value| (value + stats.node_effect).exp());
        Some(DurationForecast { log_seconds, shortest_seconds, longest_seconds, stats })
    }
}
