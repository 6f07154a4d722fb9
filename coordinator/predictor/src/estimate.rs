//! The questions that the predictor takes, and its answers.

use std::time::Duration;

use highwater_common::history::{Features, Observation};
use highwater_common::units::Bytes;
use highwater_common::units::duration::from_seconds;

/// What is known of a task before it runs.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub input: Option<Bytes>,
    pub features: &'a Features,
    /// The figure that the user gave.
    pub requested: Option<Bytes>,
    /// A cap that an earlier attempt at this very task outgrew.
    pub exceeded: Option<Bytes>,
    /// The most that the task can be given.
    pub largest: Bytes,
}

impl<'a> Query<'a> {
    /// What was known of an attempt before it ran.
    pub fn before(observation: &'a Observation, largest: Bytes) -> Self {
        Self {
            input: observation.input_bytes,
            features: &observation.features,
            requested: observation.requested_bytes,
            exceeded: None,
            largest,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryEstimate {
    /// The reservations to try, rising, and never empty. Each is above [`Query::exceeded`], and only the
    /// last is [`Query::largest`] or more.
    pub ladder: Vec<Bytes>,
    /// The need that is expected, with no margin.
    pub typical: Bytes,
    /// The number of attempts that it rests on.
    pub observations: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DurationEstimate {
    pub mean: Duration,
    pub deviation: Duration,
}

impl DurationEstimate {
    /// The mean plus so many deviations.
    pub fn plus_deviations(self, count: f64) -> Duration {
        from_seconds(self.mean.as_secs_f64() + count * self.deviation.as_secs_f64())
    }
}
