//! Compares the fetches that orders name with those that the node has.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::ids::RunId;
use highwater_common::link::{DataReport, Fetch, FetchId, Fetched};

/// The fetches to start and to cancel. Each that starts is to end in [`super::Reconciler::on_fetched`], unless it is
/// cancelled.
#[derive(Debug, Default, PartialEq)]
pub struct FetchWork {
    pub start: Vec<Fetch>,
    pub cancel: Vec<FetchId>,
}

#[derive(Debug, Default)]
pub struct Fetches {
    /// Each fetch that is under way, with the run whose folder it may write to.
    active: BTreeMap<FetchId, RunId>,
    ended: BTreeMap<FetchId, Fetched>,
}

impl Fetches {
    pub fn converge(&mut self, mut start: Vec<Fetch>, keep: &[FetchId]) -> FetchWork {
        let named: BTreeSet<_> = start.iter().map(|fetch| &fetch.id).chain(keep).copied().collect();
        let cancel = self.active.keys().filter(|id| !named.contains(id)).copied().collect();
        self.active.retain(|id, _| named.contains(id));
        self.ended.retain(|id, _| named.contains(id));
        start.retain(|fetch| {
            let run = fetch.workdir.run_with_folder(fetch.run).unwrap_or(fetch.run);
            !self.ended.contains_key(&fetch.id) && self.active.insert(fetch.id, run).is_none()
        });
        FetchWork { start, cancel }
    }

    /// Returns false if the fetch has been cancelled, so that nobody waits for its end.
    pub fn end(&mut self, fetched: Fetched) -> bool {
        let is_awaited = self.active.remove(&fetched.id).is_some();
        if is_awaited {
            self.ended.insert(fetched.id, fetched);
        }
        is_awaited
    }

    pub fn is_fetching_for(&self, run: RunId) -> bool {
        self.active.values().any(|other| *other == run)
    }

    pub fn report(&self) -> DataReport {
        DataReport {
            fetching: self.active.keys().copied().collect(),
            fetched: self.ended.values().cloned().collect(),
            ..DataReport::default()
        }
    }
}
