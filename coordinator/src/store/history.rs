//! The performance store: every attempt's observation, by kind. It does not depend on runs being kept.

use std::collections::HashSet;

use highwater_common::history::{Kind, Observation};
use highwater_common::workflow::Workflow;
use highwater_predictor::{Predictor, WINDOW};
use serde::de::IgnoredAny;

use super::{Store, StoreError, keys};

impl Store {
    /// Oldest first.
    pub fn observations(
        &self,
        kind: &Kind,
    ) -> impl Iterator<Item = Result<Observation, StoreError>> + use<'_> {
        self.kv.scan(&keys::kind(kind)).map(|entry| Ok(entry?.1))
    }

    /// Up to `count` of the latest, oldest first.
    pub fn latest_observations(&self, kind: &Kind, count: usize) -> Result<Vec<Observation>, StoreError> {
        let latest = self.kv.scan_back(&keys::kind(kind), None).take(count).map(|entry| Ok(entry?.1));
        let mut latest = latest.collect::<Result<Vec<_>, _>>()?;
        latest.reverse();
        Ok(latest)
    }

    /// Adds the kind's model to `predictor`, if it has any history.
    pub fn learn(&self, kind: &Kind, predictor: &mut Predictor) -> Result<(), StoreError> {
        self.latest_observations(kind, WINDOW)?
            .iter()
            .for_each(|observation| predictor.observe(kind, observation));
        Ok(())
    }

    /// The models of all the kinds in a workflow.
    pub fn history_for(&self, workflow: &Workflow, owner: &str) -> Result<Predictor, StoreError> {
        let (mut predictor, mut seen) = (Predictor::default(), HashSet::new());
        // One look spares a new workflow a search for each of its tasks.
        let first_own = self.kinds(Some(owner), &format!("{}/", workflow.name)).next().transpose()?;
        let has_run = first_own.is_some_and(|kind| kind.name.starts_with(&workflow.name));
        for kind in workflow.task_ids().map(|task| workflow.task(task).kind(owner)) {
            if if kind.owner.is_some() { has_run } else { seen.insert(kind.name.clone()) } {
                self.learn(&kind, &mut predictor)?;
            }
        }
        Ok(predictor)
    }

    /// One owner's default kinds, or the shared kinds, in order of name from just after `after`.
    pub fn kinds(
        &self,
        owner: Option<&str>,
        after: &str,
    ) -> impl Iterator<Item = Result<Kind, StoreError>> + use<'_> {
        let prefix = keys::history_of(owner);
        // A kind's keys go on with a NUL after its name, so a 1 there skips them all.
        let past = |prefix: &[u8], name: &str| [prefix, name.as_bytes(), &[1]].concat();
        let mut from = past(&prefix, after);
        std::iter::from_fn(move || {
            let kind =
                self.kv.scan_from::<IgnoredAny>(&prefix, &from).next()?.map(|(key, _)| keys::kind_in(&key));
            Some(kind.inspect(|kind| from = past(&prefix, &kind.name)))
        })
    }
}
