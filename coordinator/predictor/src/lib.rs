//! Observations in; estimates of memory and duration out. Pure: no clock, files or unseeded randomness.
//!
//! `docs/prediction.md` describes the method.

pub mod backtest;
mod duration;
mod estimate;
pub mod explanation;
mod forecast;
mod memory;
mod model;
pub mod samples;
mod stack;

use std::collections::{BTreeSet, HashMap};

use highwater_common::history::{Kind, Observation};
use highwater_common::ids::NodeName;
use highwater_common::sizing::Habits;

pub use estimate::{DurationEstimate, MemoryEstimate, Query};
pub use explanation::{Explanation, explain};
pub use stack::{Fit, Fitted};

use duration::NodeSpeeds;
use memory::Budget;
use model::Model;

/// How many of a kind's latest observations count.
pub const WINDOW: usize = 200;

/// The models of the kinds in use, and what they share.
#[derive(Clone, Debug, Default)]
pub struct Predictor {
    models: HashMap<Kind, Box<Model>>,
    budget: Budget,
    speeds: NodeSpeeds,
    wanting_fit: BTreeSet<Kind>,
    /// The last number given to a revision or a fit. None is given twice, even to a kind that was forgotten.
    serial: u64,
}

impl Predictor {
    pub fn observe(&mut self, kind: &Kind, observation: &Observation) {
        self.budget.observe(observation);
        let model = match self.models.get_mut(kind) {
            Some(model) => model,
            None => self.models.entry(kind.clone()).or_default(),
        };
        if model.observe(observation, &mut self.speeds) {
            self.serial += 1;
            model.revise(self.serial, self.budget.price());
            if model.wants_fit() {
                self.wanting_fit.insert(kind.clone());
            }
        }
    }

    /// Takes over models that were built from the store, for kinds that it does not already follow.
    pub fn absorb(&mut self, other: Self) {
        self.budget.absorb(other.budget);
        self.speeds.absorb(&other.speeds);
        self.serial = self.serial.max(other.serial) + 1;
        let price = self.budget.price();
        for (kind, mut model) in other.models {
            if !self.models.contains_key(&kind) {
                model.settle();
                model.revise(self.serial, price);
                if model.wants_fit() {
                    self.wanting_fit.insert(kind.clone());
                }
                self.models.insert(kind, model);
            }
        }
    }

    /// Those that it has a model of, in no order.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.models.keys()
    }

    pub fn forget(&mut self, kind: &Kind) {
        self.models.remove(kind);
        self.wanting_fit.remove(kind);
    }

    /// Changes whenever the answers of [`Self::memory`] and [`Self::duration`] for the kind may have.
    pub fn revision(&self, kind: &Kind) -> u64 {
        self.models.get(kind).map_or(0, |model| model.revision())
    }

    /// `None` until something is known of the kind's memory.
    pub fn memory(&mut self, kind: &Kind, query: &Query) -> Option<MemoryEstimate> {
        self.models.get_mut(kind)?.memory(query)
    }

    pub fn habits(&self, kind: &Kind) -> Habits {
        self.models.get(kind).map(|model| model.habits).unwrap_or_default()
    }

    /// On the nodes and in the company that the kind usually has. `None` until an attempt has succeeded.
    pub fn duration(&mut self, kind: &Kind, query: &Query) -> Option<DurationEstimate> {
        Some(self.models.get_mut(kind)?.duration(query)?.anywhere())
    }

    /// On one node, beside so many other attempts. Every kind teaches node speeds, so this may change
    /// while the kind's revision does not.
    pub fn duration_on(
        &mut self,
        kind: &Kind,
        query: &Query,
        node: &NodeName,
        co_running: f64,
    ) -> Option<DurationEstimate> {
        Some(self.models.get_mut(kind)?.duration(query)?.on(node, co_running, &self.speeds))
    }

    /// How many times as long a task takes on the node as on the mean one.
    pub fn pace(&self, node: &NodeName) -> f64 {
        self.speeds.slowness(node).exp()
    }

    /// The fits that have come due. Estimates do without the stacked trees until one is installed.
    pub fn take_fits(&mut self) -> Vec<Fit> {
        let take = |kind: Kind| {
            let model = self.models.get_mut(&kind)?;
            self.serial += 1;
            model.await_fit(self.serial);
            let forecaster = &model.memory.forecaster;
            let (samples, first_serial) = (forecaster.window().to_vec(), forecaster.first_serial());
            Some(Fit { kind, ticket: self.serial, samples, first_serial })
        };
        std::mem::take(&mut self.wanting_fit).into_iter().filter_map(take).collect()
    }

    /// Does nothing if the kind has since been forgotten, or a later fit has been taken for it.
    pub fn install(&mut self, fitted: Fitted) {
        let model = self.models.get_mut(&fitted.kind).filter(|model| model.fit_ticket == fitted.ticket);
        if let (Some(model), Some(stack)) = (model, fitted.stack) {
            model.memory.forecaster.install(stack);
            self.serial += 1;
            model.revise(self.serial, self.budget.price());
        }
    }

    /// Runs and installs the fits that are due, for a caller that can wait.
    pub fn fit_now(&mut self) {
        self.take_fits().into_iter().for_each(|fit| self.install(fit.run()));
    }
}
