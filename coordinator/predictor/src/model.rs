//! The model of one kind: its memory, its duration, its habits, and a cache of recent estimates.

use std::collections::HashMap;
use std::hash::Hash;

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::sizing::Habits;
use highwater_common::units::Bytes;

use crate::cpus::CpuModel;
use crate::duration::{DurationForecast, DurationModel, NodeSpeeds};
use crate::forecast::{FeatureNames, Position, PositionKey, StackedTrees};
use crate::memory::{FailureBudget, MemoryModel};
use crate::relatives::Expectation;
use crate::shape::ShapeModel;
use crate::{MemoryEstimate, Query};

/// The most memory estimates, and the most duration estimates, that are cached for a kind.
const MAX_CACHED: usize = 1024;
/// The stacked trees are fitted again when the number of runs has grown by a quarter, or by this many.
const MAX_RUNS_BETWEEN_FITS: u64 = 2000;

/// The estimates that have been computed since the last revision.
#[derive(Clone, Debug, Default)]
struct Cache {
    /// The key also holds the query's `requested`, `exceeded` and `largest`.
    memory: HashMap<(PositionKey, [Option<Bytes>; 3]), Option<MemoryEstimate>>,
    duration: HashMap<PositionKey, Option<DurationForecast>>,
}

/// Adds an entry to a cache, which is emptied first if it is full.
fn remember<K: Eq + Hash, V>(cache: &mut HashMap<K, V>, key: K, estimate: V) {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(key, estimate);
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub names: FeatureNames,
    pub memory: MemoryModel,
    pub duration: DurationModel,
    pub cpus: CpuModel,
    pub habits: Habits,
    pub shape: ShapeModel,
    revision: u64,
    cache: Option<Box<Cache>>,
    /// The ticket of the latest fit that was handed out.
    pub fit_ticket: u64,
    /// The number of runs that had been learned when that fit was handed out.
    runs_at_fit: u64,
}

impl Model {
    /// Returns whether the model must be revised.
    pub fn observe(&mut self, observation: &Observation, speeds: &mut NodeSpeeds) -> bool {
        let has_new_names = self.names.extend(&observation.features);
        let position = self.names.position(observation.input_bytes, &observation.features);
        let has_new_habits = self.note_habits(observation);
        let memory_changed = self.memory.observe(&position, observation);
        let duration_changed = self.duration.observe(&position, observation, speeds);
        let shape_changed = self.shape.observe(observation);
        let cpus_changed = self.cpus.observe(observation);
        has_new_names || has_new_habits || shape_changed || cpus_changed || memory_changed || duration_changed
    }

    /// Merges a success's habits into the kind's, and returns whether they changed. A habit is never removed,
    /// because a task that started before the habit was known does not report it.
    fn note_habits(&mut self, observation: &Observation) -> bool {
        let (known, seen) = (self.habits, observation.habits);
        if observation.outcome == Outcome::Succeeded {
            self.habits = Habits {
                jvms_at_once: seen.jvms_at_once.or(known.jvms_at_once),
                rereads_files: seen.rereads_files || known.rereads_files,
                enough_bytes: seen.enough_bytes.max(known.enough_bytes),
                last_heap: seen.last_heap.or(known.last_heap),
            };
        }
        self.habits != known
    }

    /// Puts the pending runs to use. The caller must then call [`Self::revise`].
    pub fn flush(&mut self) {
        self.memory.forecaster.flush();
        self.duration.flush();
    }

    /// Starts a new revision, which drops the cached estimates and fixes the price of a failure and what is
    /// assumed from related kinds.
    pub fn revise(&mut self, revision: u64, budget: &FailureBudget, expectation: Expectation) {
        self.revision = revision;
        self.cache = None;
        self.memory.renew_assumptions(budget, expectation);
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    fn runs(&self) -> u64 {
        self.memory.forecaster.first_serial() + self.memory.forecaster.window().len() as u64
    }

    pub fn wants_fit(&self) -> bool {
        let window = self.memory.forecaster.window();
        window.len() >= StackedTrees::MIN_RUNS
            && self.runs() >= self.runs_at_fit + (self.runs_at_fit / 4).min(MAX_RUNS_BETWEEN_FITS)
            && window.iter().any(|sample| sample.position.features != window[0].position.features)
    }

    pub fn await_fit(&mut self, ticket: u64) {
        self.fit_ticket = ticket;
        self.runs_at_fit = self.runs();
    }

    pub fn memory(&mut self, query: &Query) -> Option<MemoryEstimate> {
        let position = self.memory.forecaster.round(self.names.position(query.input, query.features));
        let key = (position.key(), [query.requested, query.exceeded, Some(query.largest)]);
        if let Some(estimate) = self.cache.as_ref().and_then(|cache| cache.memory.get(&key)) {
            return estimate.clone();
        }
        let seconds =
            self.duration_forecast(position.clone()).map(|forecast| forecast.anywhere().mean.as_secs_f64());
        let estimate = self.memory.estimate(&position, query, seconds);
        if self.memory.forecaster.is_established() {
            remember(&mut self.cache.get_or_insert_default().memory, key, estimate.clone());
        }
        estimate
    }

    pub fn duration(&mut self, query: &Query) -> Option<DurationForecast> {
        self.duration_forecast(self.names.position(query.input, query.features))
    }

    fn duration_forecast(&mut self, position: Position) -> Option<DurationForecast> {
        let position = self.duration.forecaster.round(position);
        let key = position.key();
        if let Some(estimate) = self.cache.as_ref().and_then(|cache| cache.duration.get(&key)) {
            return *estimate;
        }
        let estimate = self.duration.forecast(&position);
        if self.duration.forecaster.is_established() {
            remember(&mut self.cache.get_or_insert_default().duration, key, estimate);
        }
        estimate
    }
}
