//! Learns each kind's memory and duration from its past attempts, and estimates them for new tasks. The crate is
//! pure: it uses no clock, files or unseeded randomness.
//!
//! `docs/prediction.md` describes the method.

pub mod backtest;
mod cpus;
mod duration;
mod estimate;
pub mod explanation;
mod fit;
mod forecast;
mod memory;
mod model;
mod relatives;
pub mod samples;
mod shape;

use std::collections::{BTreeSet, HashMap};

use highwater_common::api::LearnedCpus;
use highwater_common::history::{Kind, Observation};
use highwater_common::ids::NodeName;
use highwater_common::sizing::Habits;
use highwater_common::units::Bytes;

pub use estimate::{Borrowed, DurationEstimate, Lender, MemoryEstimate, Query};
pub use explanation::{Explanation, explain};
pub use fit::{Fit, Fitted};
pub use forecast::WINDOW;
pub use shape::ShapeEstimate;

use duration::NodeSpeeds;
use memory::FailureBudget;
use model::Model;
use relatives::{FIRST_RUNS, Relatives};

/// The model of each kind in use, with what all kinds share: the budget for failures, the speeds of nodes, and
/// what related kinds lend to each other.
#[derive(Clone, Debug, Default)]
pub struct Predictor {
    models: HashMap<Kind, Box<Model>>,
    budget: FailureBudget,
    speeds: NodeSpeeds,
    relatives: Relatives,
    /// The revision of every kind whose memory has not been measured, since all of those borrow from `relatives`.
    relatives_revision: u64,
    /// The kinds whose stacked trees are due to be fitted.
    wanting_fit: BTreeSet<Kind>,
    /// The counter from which revisions and fit tickets are drawn. It is shared by all kinds, so that a kind that is
    /// forgotten and learned again never repeats a number.
    serial: u64,
}

impl Predictor {
    /// Learns from an attempt that has ended.
    pub fn observe(&mut self, kind: &Kind, observation: &Observation) {
        self.budget.observe(observation);
        let model = match self.models.get_mut(kind) {
            Some(model) => model,
            None => self.models.entry(kind.clone()).or_default(),
        };
        if model.observe(observation, &mut self.speeds) {
            self.serial += 1;
            model.revise(self.serial, &self.budget, self.relatives.expectation(kind));
            if model.memory.profile().is_some_and(|profile| self.relatives.note(kind, profile)) {
                self.relatives_revision = self.serial;
            }
            if model.wants_fit() {
                self.wanting_fit.insert(kind.clone());
            }
        }
    }

    /// Merges in a predictor that was built from stored history. Where both have a model of a kind, this predictor's
    /// own is kept.
    pub fn absorb(&mut self, other: Self) {
        self.budget.absorb(other.budget);
        self.speeds.absorb(&other.speeds);
        self.serial = self.serial.max(other.serial) + 1;
        for (kind, profile) in other.relatives.profiles() {
            let own = self.models.get(&kind).and_then(|model| model.memory.profile());
            if self.relatives.note(&kind, own.unwrap_or(profile)) {
                self.relatives_revision = self.serial;
            }
        }
        for (kind, mut model) in other.models {
            if !self.models.contains_key(&kind) {
                model.flush();
                model.revise(self.serial, &self.budget, self.relatives.expectation(&kind));
                if model.wants_fit() {
                    self.wanting_fit.insert(kind.clone());
                }
                self.models.insert(kind, model);
            }
        }
    }

    /// Returns the kinds that have a model, in no particular order.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.models.keys()
    }

    pub fn model_count(&self) -> usize {
        self.models.len()
    }

    pub fn has_model(&self, kind: &Kind) -> bool {
        self.models.contains_key(kind)
    }

    /// Returns a predictor with copies of the models of these kinds, which is far cheaper than learning them again.
    pub fn copy_of(&self, kinds: &[Kind]) -> Self {
        let mut copy = Self { serial: self.serial, ..Self::default() };
        for (kind, model) in kinds.iter().filter_map(|kind| self.models.get_key_value(kind)) {
            if let Some(profile) = model.memory.profile() {
                copy.relatives.note(kind, profile);
            }
            copy.models.insert(kind.clone(), model.clone());
        }
        copy
    }

    /// Returns a predictor with no models, which knows what this owner's kinds can borrow.
    pub fn copy_of_relatives(&self, owner: &str) -> Self {
        Self { relatives: self.relatives.visible_to(owner), ..Self::default() }
    }

    /// Drops a kind's model to save memory. Related kinds can still borrow from the kind.
    pub fn unload(&mut self, kind: &Kind) {
        self.models.remove(kind);
        self.wanting_fit.remove(kind);
    }

    pub fn forget(&mut self, kind: &Kind) {
        self.unload(kind);
        if self.relatives.forget(kind) {
            self.serial += 1;
            self.relatives_revision = self.serial;
        }
    }

    /// Returns a number that changes whenever the kind's estimates from [`Self::memory`], [`Self::borrow`] and
    /// [`Self::duration`] may have changed.
    pub fn revision(&self, kind: &Kind) -> u64 {
        match self.models.get(kind) {
            Some(model) if model.memory.profile().is_some() => model.revision(),
            model => model.map_or(0, |model| model.revision()).max(self.relatives_revision),
        }
    }

    /// Returns `None` until something is known of the kind's memory.
    pub fn memory(&mut self, kind: &Kind, query: &Query) -> Option<MemoryEstimate> {
        self.models.get_mut(kind)?.memory(query)
    }

    /// Returns `None` unless the kind's memory over a task's progress is known, and can be relied on.
    pub fn shape(&self, kind: &Kind) -> Option<ShapeEstimate> {
        self.models.get(kind)?.shape.estimate()
    }

    /// Estimates the cpus that a task with this much input keeps busy. Returns `None` until a task like it has
    /// succeeded.
    pub fn cpus(&self, kind: &Kind, input: Option<Bytes>) -> Option<LearnedCpus> {
        self.models.get(kind)?.cpus.estimate(input)
    }

    /// Returns the mean size of the inputs of the kind's recent successes.
    pub fn usual_input(&self, kind: &Kind) -> Option<Bytes> {
        const RECENT: usize = 16;
        let samples = self.models.get(kind)?.memory.forecaster.window().iter().rev().take(RECENT);
        let sizes: Vec<f64> = samples.filter_map(|sample| sample.position.input).map(f64::exp).collect();
        (!sizes.is_empty()).then(|| Bytes::from_f64(sizes.iter().sum::<f64>() / sizes.len() as f64))
    }

    /// Sizes a task from related kinds, while no attempt of its own kind has been measured. `guess` is what the task
    /// would get otherwise: its request, or else a fair share. Returns `None` if they give no reason to differ.
    pub fn borrow(&self, kind: &Kind, query: &Query, guess: Bytes) -> Option<Borrowed> {
        let is_measured = self.models.get(kind).is_some_and(|model| model.memory.profile().is_some());
        if is_measured || query.exceeded.is_some() {
            return None;
        }
        let requested = query.requested.filter(|request| *request > Bytes::ZERO);
        self.relatives.borrow(kind, &Query { requested, ..*query }, guess)
    }

    /// Counts the related kinds that a kind's margin is borrowed from. That is none once its history is long enough.
    pub fn lenders(&self, kind: &Kind) -> usize {
        let runs = self.models.get(kind).map_or(0, |model| model.memory.forecaster.window().len());
        if runs < FIRST_RUNS { self.relatives.expectation(kind).kinds } else { 0 }
    }

    pub fn habits(&self, kind: &Kind) -> Habits {
        self.models.get(kind).map(|model| model.habits).unwrap_or_default()
    }

    /// Estimates the duration on the kind's usual nodes, with their usual load. Returns `None` until an attempt has
    /// succeeded.
    pub fn duration(&mut self, kind: &Kind, query: &Query) -> Option<DurationEstimate> {
        Some(self.models.get_mut(kind)?.duration(query)?.anywhere())
    }

    /// Estimates the duration on `node` while `co_running` other attempts run there. Node speeds are learned from
    /// all kinds, so the result may change while this kind's revision does not.
    pub fn duration_on(
        &mut self,
        kind: &Kind,
        query: &Query,
        node: &NodeName,
        co_running: f64,
    ) -> Option<DurationEstimate> {
        Some(self.models.get_mut(kind)?.duration(query)?.on(node, co_running, &self.speeds))
    }

    /// Returns how many times as long a task takes on this node as on the mean node.
    pub fn pace(&self, node: &NodeName) -> f64 {
        self.speeds.slowness(node).exp()
    }

    /// Hands out the fits that are due. A kind's estimates do not use stacked trees until a result has been passed
    /// to [`Self::install`].
    pub fn take_fits(&mut self) -> Vec<Fit> {
        let mut fits = Vec::new();
        for kind in std::mem::take(&mut self.wanting_fit) {
            let Some(model) = self.models.get_mut(&kind) else { continue };
            self.serial += 1;
            model.await_fit(self.serial);
            let forecaster = &model.memory.forecaster;
            let (samples, first_serial) = (forecaster.window().to_vec(), forecaster.first_serial());
            fits.push(Fit { kind, ticket: self.serial, samples, first_serial });
        }
        fits
    }

    /// Puts fitted trees to use, unless the kind has since been forgotten or a later fit has been handed out.
    pub fn install(&mut self, fitted: Fitted) {
        let model = self.models.get_mut(&fitted.kind).filter(|model| model.fit_ticket == fitted.ticket);
        if let (Some(model), Some(trees)) = (model, fitted.trees) {
            model.memory.forecaster.install(trees);
            self.serial += 1;
            model.revise(self.serial, &self.budget, self.relatives.expectation(&fitted.kind));
        }
    }

    /// Runs and installs the fits that are due, for a caller that can wait.
    pub fn fit_now(&mut self) {
        for fit in self.take_fits() {
            self.install(fit.run());
        }
    }
}
