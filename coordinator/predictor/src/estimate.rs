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

impl MemoryEstimate {
    /// Returns what the next attempt is to reserve. `guess` is what a task of an unknown kind gets. A kind that has
    /// only run out of memory gets at least that, since the size that failed may have been borrowed.
    pub fn next_reservation(&self, guess: Bytes) -> Bytes {
        if self.observations == 0 { self.ladder[0].max(guess) } else { self.ladder[0] }
    }
}

/// A first reservation for a kind with no history, taken from related kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Borrowed {
    pub bytes: Bytes,
    pub lender: Lender,
}

/// The related kinds that a size was taken from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lender {
    /// The same step in another pipeline or sub-workflow.
    Namesake,
    /// The other kinds of the same pipeline.
    Pipeline,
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
