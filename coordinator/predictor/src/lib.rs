//! Observations in; estimates of memory and duration out. Pure: no clock, files or randomness.

mod model;

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::history::{Features, Kind, Observation};
use highwater_common::units::Bytes;

pub use model::{Model, WINDOW};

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

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryEstimate {
    /// The reservations to try, rising, and never empty. Each is above [`Query::exceeded`], and only the
    /// last is [`Query::largest`] or more.
    pub ladder: Vec<Bytes>,
    /// The number of attempts that it rests on.
    pub observations: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DurationEstimate {
    pub mean: Duration,
    pub deviation: Duration,
}

/// The models of the kinds in use.
#[derive(Clone, Debug, Default)]
pub struct Predictor {
    models: HashMap<Kind, Model>,
}

impl Predictor {
    pub fn observe(&mut self, kind: &Kind, observation: &Observation) {
        self.models.entry(kind.clone()).or_default().observe(observation);
    }

    /// Takes over models that were built from the store, for kinds that it does not already follow.
    pub fn absorb(&mut self, other: Self) {
        for (kind, model) in other.models {
            self.models.entry(kind).or_insert(model);
        }
    }

    pub fn forget(&mut self, kind: &Kind) {
        self.models.remove(kind);
    }

    /// Changes whenever the kind's estimates may have.
    pub fn revision(&self, kind: &Kind) -> u64 {
        self.models.get(kind).map_or(0, Model::revision)
    }

    /// `None` until something is known of the kind's memory.
    pub fn memory(&mut self, kind: &Kind, query: &Query) -> Option<MemoryEstimate> {
        self.models.get(kind)?.memory(query)
    }

    /// `None` until an attempt of the kind has succeeded.
    pub fn duration(&mut self, kind: &Kind, query: &Query) -> Option<DurationEstimate> {
        self.models.get(kind)?.duration(query)
    }
}
