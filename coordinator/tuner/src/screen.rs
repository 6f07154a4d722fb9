//! How much a setting that was never run promises to add to the front.

use crate::Trial;
use crate::front::{Cost, front_of};
use crate::grid::{Grid, Setting};
use crate::surrogate::Surrogate;

/// A setting is of interest up to this many times the front's longest time, or its most memory.
const REACH: f64 = 2.0;

pub struct Screen {
    time: Surrogate,
    memory: Surrogate,
    /// Of 1 for a success and -1 for a failure, once a setting has failed.
    success: Option<Surrogate>,
    /// In logarithms, like the models: the upper right corners of the steps that the front leaves open.
    steps: Vec<Cost>,
}

impl Screen {
    /// At least one of the trials has succeeded.
    pub fn fit(grid: &Grid, trials: &[&Trial]) -> Self {
        let model = |value: fn(Option<Cost>) -> Option<f64>| {
            let known = trials.iter().filter_map(|trial| Some((trial.setting.clone(), value(trial.cost)?)));
            Surrogate::fit(grid, known.collect())
        };
        let front: Vec<Cost> = front_of(trials.iter().filter_map(|trial| trial.cost)).collect();
        let reference = Cost::beyond(front.iter().copied(), REACH);
        let times = front.iter().chain([&reference]).map(|cost| cost.time);
        let memories = [&reference].into_iter().chain(&front).map(|cost| cost.memory);
        let has_failures = trials.iter().any(|trial| trial.cost.is_none());
        Self {
            time: model(|cost| Some(cost?.logarithms().time)),
            memory: model(|cost| Some(cost?.logarithms().memory)),
            success: has_failures.then(|| model(|cost| Some(if cost.is_some() { 1.0 } else { -1.0 }))),
            steps: times.zip(memories).map(|(time, memory)| Cost { time, memory }.logarithms()).collect(),
        }
    }

    /// The gain in hypervolume to expect. With time and memory independent, that within each step is the
    /// expected width times the expected height.
    pub fn promise(&self, setting: &Setting) -> f64 {
        let (time, memory) = (self.time.guess(setting), self.memory.guess(setting));
        let (mut gain, mut before) = (0.0, 0.0);
        for step in &self.steps {
            let until = time.expected_shortfall(step.time);
            gain += (until - before) * memory.expected_shortfall(step.memory);
            before = until;
        }
        gain * self.success.as_ref().map_or(1.0, |success| success.guess(setting).chance_above(0.0))
    }
}
