//! One kind's duration: log seconds = forecast for the task + slowness of the node + effect of crowding.

mod nodes;

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::ids::NodeName;
use highwater_common::units::duration::from_seconds;

pub use nodes::NodeSpeeds;

use crate::DurationEstimate;
use crate::forecast::{Forecaster, Place, Quantity, Sample};

/// No estimate is more than this many times the longest run in the window.
const MOST_TIMES_LONGEST: f64 = 4.0;
/// Shorter runs count as this long.
const LEAST_SECONDS: f64 = 0.001;
/// One run's error counts up to this many e-folds.
const LARGEST_ERROR: f64 = 1.0;
/// The deviation, relative to the mean, that is assumed before any error has been measured.
const ASSUMED_DEVIATION: f64 = 0.25;
/// Running means cover about this many of the latest runs.
const MEMORY_RUNS: f64 = 40.0;
/// Keeps the effect of crowding near zero until crowding has varied.
const CROWDING_RIDGE: f64 = 1.0;

/// Running means over a kind's latest runs. Crowding is the log of the number of attempts on the node.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    runs: f64,
    crowding: f64,
    crowding_variance: f64,
    crowding_covariance: f64,
    /// What node and crowding have added to the log duration.
    setting: f64,
    setting_variance: f64,
    /// Of the log duration around its forecast, with node and crowding allowed for.
    squared_error: f64,
}

impl Tally {
    /// What the crowding adds to the log duration, relative to the kind's usual crowding.
    fn crowding_effect(&self, crowding: Option<f64>) -> f64 {
        let power = self.crowding_covariance / (self.crowding_variance + CROWDING_RIDGE / self.runs.max(1.0));
        crowding.map_or(0.0, |crowding| power.clamp(0.0, 1.5) * (crowding - self.crowding))
    }

    fn deviation(&self, extra_variance: f64) -> f64 {
        let errors = (self.runs - 1.0).max(0.0);
        let variance = (ASSUMED_DEVIATION.powi(2) + self.squared_error * self.runs) / (errors + 1.0);
        (variance + extra_variance).sqrt()
    }

    /// `error` is what is left after `setting`, of which crowding is a part.
    fn add(&mut self, setting: f64, crowding: Option<f64>, error: f64) {
        let is_first = self.runs == 0.0;
        let crowding_effect = self.crowding_effect(crowding);
        self.runs = (self.runs + 1.0).min(MEMORY_RUNS);
        let rate = 1.0 / self.runs;
        let follow = |mean: &mut f64, value: f64| *mean += rate * (value - *mean);
        if let Some(crowding) = crowding {
            let unusual = if is_first { 0.0 } else { crowding - self.crowding };
            follow(&mut self.crowding_variance, unusual * unusual);
            follow(&mut self.crowding_covariance, unusual * (error + crowding_effect));
            follow(&mut self.crowding, crowding);
        }
        follow(&mut self.setting, setting);
        follow(&mut self.setting_variance, (setting - self.setting).powi(2));
        follow(&mut self.squared_error, error * error);
    }
}

fn crowding(co_running: f64) -> Option<f64> {
    (0.0..1e6).contains(&co_running).then(|| co_running.ln_1p())
}

/// A task's duration, before it is known where it runs.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    log_seconds: f64,
    longest_seconds: f64,
    tally: Tally,
}

impl Outlook {
    pub fn anywhere(&self) -> DurationEstimate {
        self.estimate(self.tally.setting, self.tally.setting_variance)
    }

    pub fn on(&self, node: &NodeName, co_running: f64, speeds: &NodeSpeeds) -> DurationEstimate {
        self.estimate(speeds.slowness(node) + self.tally.crowding_effect(crowding(co_running)), 0.0)
    }

    fn estimate(&self, setting: f64, setting_variance: f64) -> DurationEstimate {
        let seconds = (self.log_seconds + setting).exp().min(MOST_TIMES_LONGEST * self.longest_seconds);
        let deviation = seconds * self.tally.deviation(setting_variance);
        DurationEstimate { mean: from_seconds(seconds), deviation: from_seconds(deviation) }
    }
}

#[derive(Clone, Debug)]
pub struct DurationModel {
    pub forecaster: Forecaster,
    tally: Tally,
    /// While samples wait, the tally as it was before them.
    settled_tally: Option<Box<Tally>>,
}

impl Default for DurationModel {
    fn default() -> Self {
        Self { forecaster: Forecaster::new(Quantity::Duration), tally: Tally::default(), settled_tally: None }
    }
}

impl DurationModel {
    /// Returns whether estimates have changed.
    pub fn observe(&mut self, place: &Place, observation: &Observation, speeds: &mut NodeSpeeds) -> bool {
        let (Outcome::Succeeded, Some(duration)) = (observation.outcome, observation.duration) else {
            return false;
        };
        if self.forecaster.is_ripe() {
            self.settled_tally.get_or_insert_with(|| Box::new(self.tally));
        }
        let seconds = duration.as_secs_f64().max(LEAST_SECONDS);
        let (node, crowding) = (observation.node.as_ref(), observation.co_running.and_then(crowding));
        let setting = node.map_or(0.0, |node| speeds.slowness(node)) + self.tally.crowding_effect(crowding);
        let stake = seconds.sqrt();
        let sample = Sample { place: place.clone(), value: seconds.ln() - setting, weight: 1.0, stake };
        let forecast = self.forecaster.judge(&sample);
        let error = forecast.map(|forecast| (sample.value - forecast).clamp(-LARGEST_ERROR, LARGEST_ERROR));
        if let (Some(node), Some(error)) = (node, error) {
            speeds.correct(node, error);
        }
        if error.is_some() || self.tally.runs == 0.0 {
            self.tally.add(setting, crowding, error.unwrap_or(0.0));
        }
        let has_changed = self.forecaster.add(sample, Some(seconds));
        if has_changed {
            self.settled_tally = None;
        }
        has_changed
    }

    pub fn settle(&mut self) {
        self.forecaster.settle();
        self.settled_tally = None;
    }

    pub fn outlook(&mut self, place: &Place) -> Option<Outlook> {
        let log_seconds = self.forecaster.forecast(place)?.centre();
        let longest = self.forecaster.window().iter().map(|sample| sample.value).fold(f64::MIN, f64::max);
        let tally = *self.settled_tally.as_deref().unwrap_or(&self.tally);
        Some(Outlook { log_seconds, longest_seconds: (longest + tally.setting).exp(), tally })
    }
}
