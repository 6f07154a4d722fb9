//! Reads the history: the observation of every attempt, by kind. It stays when runs are removed. A kind's history
//! is what was measured here and what was imported, merged by end time.

mod changes;
mod record;
#[cfg(test)]
mod tests;

use std::sync::PoisonError;

use highwater_common::history::{Kind, Observation};
use highwater_common::units::Time;
use highwater_common::workflow::Workflow;
use highwater_formats::Fingerprint;
use highwater_predictor::{Predictor, WINDOW};
use indexmap::IndexSet;
use serde::de::IgnoredAny;

use self::record::Record;
use super::kv::Entry;
use super::{Store, StoreError, keys};

type Found = Result<Record, StoreError>;

fn measured(entry: Entry<Observation>) -> Found {
    entry.map(|(key, observation)| Record::measured(&key, observation))
}

fn unpacked(chunk: Entry<Vec<Record>>) -> Vec<Found> {
    chunk.map_or_else(|error| vec![Err(error)], |(_, records)| records.into_iter().map(Ok).collect())
}

/// Merges two sorted sequences of records. `leads` says whether a time from `first` comes before a time from
/// `second`.
fn merged(
    first: impl Iterator<Item = Found>,
    second: impl Iterator<Item = Found>,
    leads: impl Fn(Time, Time) -> bool,
) -> impl Iterator<Item = Found> {
    let (mut first, mut second) = (first.peekable(), second.peekable());
    std::iter::from_fn(move || match (first.peek(), second.peek()) {
        (Some(Ok(one)), Some(Ok(other))) if leads(one.sort_time, other.sort_time) => first.next(),
        (Some(Err(_)), _) | (_, None) => first.next(),
        _ => second.next(),
    })
}

impl Store {
    fn imported(&self, kind: &Kind) -> impl Iterator<Item = Found> + use<'_> {
        self.kv.scan(&keys::kind(keys::IMPORTED, kind)).flat_map(unpacked)
    }

    fn measured(&self, kind: &Kind) -> impl Iterator<Item = Found> + use<'_> {
        self.kv.scan(&keys::kind(keys::MEASURED, kind)).map(measured)
    }

    /// Calls `visit` with each of the kind's observations, oldest first.
    pub fn for_each_observation(
        &self,
        kind: &Kind,
        mut visit: impl FnMut(Fingerprint, Observation),
    ) -> Result<(), StoreError> {
        let _guard = self.history_locks.chunks.read().unwrap_or_else(PoisonError::into_inner);
        for record in
            merged(self.imported(kind), self.measured(kind), |imported, measured| imported < measured)
        {
            let record = record?;
            visit(record.fingerprint, record.observation);
        }
        Ok(())
    }

    /// Returns up to `count` of the latest observations, oldest first.
    pub fn latest_observations(&self, kind: &Kind, count: usize) -> Result<Vec<Observation>, StoreError> {
        let _guard = self.history_locks.chunks.read().unwrap_or_else(PoisonError::into_inner);
        let chunks = self.kv.scan_back(&keys::kind(keys::IMPORTED, kind), None);
        let imported = chunks.flat_map(|chunk| unpacked(chunk).into_iter().rev());
        let own = self.kv.scan_back(&keys::kind(keys::MEASURED, kind), None).map(measured);
        let latest = merged(imported, own, |imported, measured| imported >= measured).take(count);
        let mut latest = latest.map(|record| Ok(record?.observation)).collect::<Result<Vec<_>, _>>()?;
        latest.reverse();
        Ok(latest)
    }

    /// Adds the kind's model to `predictor`, if it has any history.
    pub fn learn(&self, kind: &Kind, predictor: &mut Predictor) -> Result<(), StoreError> {
        for observation in self.latest_observations(kind, WINDOW)? {
            predictor.observe(kind, &observation);
        }
        Ok(())
    }

    /// Returns the models of all the kinds that a workflow has, or may get as its groups expand.
    pub fn history_for(&self, workflow: &Workflow, owner: &str) -> Result<Predictor, StoreError> {
        self.learn_missing(&self.kinds_for(workflow, owner)?, Predictor::default())
    }

    /// Adds to `predictor` the models that it lacks of these kinds.
    pub fn learn_missing(&self, kinds: &[Kind], mut predictor: Predictor) -> Result<Predictor, StoreError> {
        for kind in kinds {
            if !predictor.has_model(kind) {
                self.learn(kind, &mut predictor)?;
            }
        }
        Ok(predictor)
    }

    /// Lists the kinds that a workflow has or may get, as far as they may have any history.
    pub fn kinds_for(&self, workflow: &Workflow, owner: &str) -> Result<Vec<Kind>, StoreError> {
        // If the owner has no kind from this workflow, this one look-up saves a look-up for each task.
        let first_own = self.kinds(Some(owner), &format!("{}/", workflow.name)).next().transpose()?;
        let has_run = first_own.is_some_and(|kind| kind.name.starts_with(&workflow.name));
        let may_have_history = |kind: &Kind| has_run || kind.owner.is_none();
        let of_tasks = workflow.task_ids().map(|task| workflow.task(task).kind(owner));
        let mut kinds: IndexSet<Kind> = of_tasks.filter(may_have_history).collect();
        for prefix in workflow.kind_prefixes(owner).into_iter().filter(may_have_history) {
            for kind in self.kinds(prefix.owner.as_deref(), &prefix.name) {
                let kind = kind?;
                if kind.after(&prefix).is_none() {
                    break;
                }
                kinds.insert(kind);
            }
            kinds.insert(prefix);
        }
        Ok(kinds.into_iter().collect())
    }

    /// Lists one owner's default kinds, or the shared kinds, in order of name from just after `after`.
    pub fn kinds(
        &self,
        owner: Option<&str>,
        after: &str,
    ) -> impl Iterator<Item = Result<Kind, StoreError>> + use<'_> {
        let prefixes = [keys::MEASURED, keys::IMPORTED].map(|part| keys::history_of(part, owner));
        let mut last = after.to_owned();
        std::iter::from_fn(move || {
            let next_in = |prefix: &Vec<u8>| {
                // In a kind's keys a NUL follows the name, so a 1 in that place skips all of them.
                let from = [prefix, last.as_bytes(), &[1]].concat();
                Some(
                    self.kv
                        .scan_from::<IgnoredAny>(prefix, &from)
                        .next()?
                        .map(|(key, _)| keys::kind_in(&key)),
                )
            };
            let found = prefixes.iter().filter_map(next_in).collect::<Result<Vec<_>, _>>();
            let kind = found.map(|kinds| kinds.into_iter().min()).transpose()?;
            if let Ok(kind) = &kind {
                last.clone_from(&kind.name);
            }
            Some(kind)
        })
    }
}
