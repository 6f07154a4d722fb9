//! The acquisition function: the expected hypervolume improvement from running a setting that has not been run.

use crate::front::{Cost, front_of};
use crate::grid::{Grid, Setting};
use crate::surrogate::Surrogate;
use crate::trial::Trial;

/// The reference point lies at this many times the front's longest time and most memory.
const REFERENCE_FACTOR: f64 = 2.0;

pub struct Acquisition {
    time: Surrogate,
    memory: Surrogate,
    /// A model of 1 for a success and -1 for a failure. It exists once a setting has failed.
    success: Option<Surrogate>,
    /// The area that the front does not dominate is a staircase. These are the upper right corners of its steps, in
    /// logs like the models.
    steps: Vec<Cost>,
}

impl Acquisition {
    /// Fits the models. At least one of the trials must have succeeded.
    pub fn fit(grid: &Grid, trials: &[&Trial]) -> Self {
        let model = |value: fn(Option<Cost>) -> Option<f64>| {
            let known = trials.iter().filter_map(|trial| Some((trial.setting.clone(), value(trial.cost)?)));
            Surrogate::fit(grid, known.collect())
        };
        let front: Vec<Cost> = front_of(trials.iter().filter_map(|trial| trial.cost)).collect();
        let reference = Cost::beyond(front.iter().copied(), REFERENCE_FACTOR);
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

    /// Returns the expected gain in hypervolume. Time and memory are taken to be independent, so the gain within
    /// each step is the expected width times the expected height.
    pub fn expected_gain(&self, setting: &Setting) -> f64 {
        let (time, memory) = (self.time.predict(setting), self.memory.predict(setting));
        let (mut gain, mut before) = (0.0, 0.0);
        for step in &self.steps {
            let until = time.expected_shortfall(step.time);
            gain += (until - before) * memory.expected_shortfall(step.memory);
            before = until;
        }
        gain * self.success.as_ref().map_or(1.0, |success| success.predict(setting).chance_above(0.0))
    }
}
