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
    /// The memory that the user asked for.
    pub requested: Option<Bytes>,
    /// The cap at which an earlier attempt of this same task ran out of memory.
    pub exceeded: Option<Bytes>,
    /// The most memory that the task can be given.
    pub largest: Bytes,
}

impl<'a> Query<'a> {
    /// Builds the query that would have been asked before the observed attempt ran.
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
    /// The retry ladder: the reservations to try one after another, in rising order. It is never empty. Each rung is
    /// above [`Query::exceeded`], and only the last is [`Query::largest`] or more.
    pub ladder: Vec<Bytes>,
    /// The need that is expected, with no margin.
    pub typical: Bytes,
    /// The number of attempts that the estimate is based on.
    pub observations: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DurationEstimate {
    pub mean: Duration,
    pub deviation: Duration,
}

impl DurationEstimate {
    /// Returns the mean plus `count` deviations.
    pub fn plus_deviations(self, count: f64) -> Duration {
        from_seconds(self.mean.as_secs_f64() + count * self.deviation.as_secs_f64())
    }
}
