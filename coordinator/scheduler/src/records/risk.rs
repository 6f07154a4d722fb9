//! How likely a node is to fail, from its past.

use std::time::Duration;

use highwater_common::api::Symptom;
use highwater_common::units::{Time, duration};
use serde::{Deserialize, Serialize};

const DAY: f64 = 86_400.0;
/// Failures per day for a node with a clean record: about one a year.
const BASE_RATE: f64 = 0.003;
/// Failures cluster on three time scales: bursts, bad months and bad machines. Each entry has the days over which
/// a loss fades, and the number of further failures that one loss predicts.
const TIME_SCALES: [(f64, f64); 3] = [(1.0, 0.1), (30.0, 0.3), (365.0, 0.5)];

/// Returns how much a symptom counts, in sixths of the loss of a node.
pub fn weight(symptom: Symptom) -> u32 {
    match symptom {
        Symptom::Loss => 6,
        Symptom::Failure => 2,
        Symptom::Slowness | Symptom::Pressure => 1,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Risk {
    /// For each of [`TIME_SCALES`]: the faded sum of the node's losses, as of the time `at`.
    losses: [f64; 3],
    at: Time,
}

impl Risk {
    pub fn add(&mut self, now: Time, symptom: Symptom) {
        let losses = f64::from(weight(symptom)) / f64::from(weight(Symptom::Loss));
        *self = Self { losses: self.faded_losses(now).map(|earlier| earlier + losses), at: now };
    }

    /// The chance of a failure within a day.
    pub fn score(&self, now: Time) -> f64 {
        1.0 - (-BASE_RATE - self.added_rate(now)).exp()
    }

    pub fn time_to_failure(&self, now: Time) -> Duration {
        duration::from_seconds(DAY / (BASE_RATE + self.added_rate(now)))
    }

    /// Returns how much likelier a task of this length is to be lost here than on a node with a clean record. The
    /// scale is coarse, so that similar nodes tie: 0 is under 0.2%, and each further step doubles the chance.
    pub fn exposure(&self, now: Time, stay: Duration) -> u32 {
        if self.is_clean() {
            return 0;
        }
        let steps = self.added_rate(now) * stay.as_secs_f64() / DAY / 0.002;
        (0..16).take_while(|power| steps >= f64::from(1 << power)).map(|_| 1).sum()
    }

    pub fn is_clean(&self) -> bool {
        self.losses == [0.0; 3]
    }

    fn faded_losses(&self, now: Time) -> [f64; 3] {
        let days = (now - self.at).as_secs_f64() / DAY;
        std::array::from_fn(|scale| self.losses[scale] * (-days / TIME_SCALES[scale].0).exp())
    }

    fn added_rate(&self, now: Time) -> f64 {
        self.faded_losses(now)
            .iter()
            .zip(TIME_SCALES)
            .map(|(losses, (days, further))| losses * further / days)
            .sum()
    }
}
