//! How likely a node is to fail, from its past.

use std::time::Duration;

use highwater_common::api::Symptom;
use highwater_common::units::{Time, duration};
use serde::{Deserialize, Serialize};

const DAY: f64 = 86_400.0;
/// Failures a day of a node with no past: about one a year.
const BASE_RATE: f64 = 0.003;
/// Trouble comes in bursts, in bad spells, and from bad machines. For each: the days over which a sign fades, and
/// the further failures that one loss leads us to expect.
const MEMORIES: [(f64, f64); 3] = [(1.0, 0.1), (30.0, 0.3), (365.0, 0.5)];

/// In sixths of a loss.
pub fn weight(symptom: Symptom) -> u32 {
    match symptom {
        Symptom::Loss => 6,
        Symptom::Failure => 2,
        Symptom::Slowness | Symptom::Pressure => 1,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Risk {
    /// For each of [`MEMORIES`]: the losses that were remembered at `at`.
    losses: [f64; 3],
    at: Time,
}

impl Risk {
    pub fn add(&mut self, now: Time, symptom: Symptom) {
        let losses = f64::from(weight(symptom)) / f64::from(weight(Symptom::Loss));
        *self = Self { losses: self.remembered(now).map(|earlier| earlier + losses), at: now };
    }

    /// The chance of a failure within a day.
    pub fn score(&self, now: Time) -> f64 {
        1.0 - (-BASE_RATE - self.added_rate(now)).exp()
    }

    pub fn time_to_failure(&self, now: Time) -> Duration {
        duration::from_seconds(DAY / (BASE_RATE + self.added_rate(now)))
    }

    /// How much likelier a task is to be lost here than on a node with no past, in whole steps of 0.2%. Each further
    /// step is twice the last.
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

    fn remembered(&self, now: Time) -> [f64; 3] {
        let days = (now - self.at).as_secs_f64() / DAY;
        std::array::from_fn(|memory| self.losses[memory] * (-days / MEMORIES[memory].0).exp())
    }

    fn added_rate(&self, now: Time) -> f64 {
        self.remembered(now)
            .iter()
            .zip(MEMORIES)
            .map(|(losses, (days, further))| losses * further / days)
            .sum()
    }
}
