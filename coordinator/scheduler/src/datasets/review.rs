//! Works out all that follows from a change to a dataset.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::datasets::BlockSet;
use highwater_common::ids::{NodeName, RunId};
use highwater_common::units::{Bytes, Time};
use uuid::Uuid;

use super::Datasets;
use super::copies::Shortage;
use super::dataset::Stage;
use crate::cluster::{Cluster, DatasetPlaces};
use crate::outbox::Outbox;
use crate::records::Record;

/// Memory for missing copies is sought this often, and sooner when some has just come free. Tasks would otherwise take
/// all of it first.
const SEARCH_INTERVAL: Duration = Duration::from_secs(2);
const SHORTEST_SEARCH_INTERVAL: Duration = Duration::from_millis(250);

/// What a review needs to know of the live runs.
pub trait LiveRuns {
    fn has_run(&self, run: RunId) -> bool;
    fn has_run_of(&self, owner: &str) -> bool;
}

impl Datasets {
    pub fn next_timer(&self) -> Option<Time> {
        let search =
            self.memory_sought_at.filter(|_| !self.short_of_memory.is_empty()).map(|at| at + SEARCH_INTERVAL);
        let review = (!self.changed.is_empty() || !self.moved.is_empty()).then_some(Time::EPOCH);
        [self.session_ends.next_due(), search, review].into_iter().flatten().min()
    }

    /// Call it before tasks are placed.
    pub fn review_changed(
        &mut self,
        now: Time,
        runs: &impl LiveRuns,
        cluster: &mut Cluster,
        outbox: &mut Outbox,
    ) {
        while let Some(session) = self.session_ends.pop_due(now) {
            self.end_session(session);
        }
        while let Some(&(batch, id)) = self.retiring.front()
            && outbox.is_stored(batch)
        {
            self.retiring.pop_front();
            self.changed.insert(id);
        }
        let interval = if cluster.has_freed_room() { SHORTEST_SEARCH_INTERVAL } else { SEARCH_INTERVAL };
        if self.memory_sought_at.take_if(|at| *at + interval <= now).is_some() {
            for id in mem::take(&mut self.short_of_memory) {
                self.all.entry(id).and_modify(|dataset| dataset.refusals.clear());
                self.changed.insert(id);
            }
        }
        while let Some(id) = self.changed.pop_first() {
            self.review(now, id, runs, cluster, outbox);
            self.update_accounts(id, cluster, outbox);
        }
        while let Some(key) = self.moved.pop_first() {
            let places = self.named(&key).map(|dataset| dataset.places(cluster));
            let places = places.or_else(|| self.makers.contains_key(&key).then(DatasetPlaces::default));
            cluster.set_dataset_places(key, places);
        }
    }

    fn review(&mut self, now: Time, id: Uuid, runs: &impl LiveRuns, cluster: &Cluster, outbox: &mut Outbox) {
        let Some(dataset) = self.all.get_mut(&id) else { return };
        self.moved.insert(dataset.record.key.clone());
        let is_gathered = dataset.held.values().any(|held| held.is_gathered);
        dataset.keeps_gathered =
            dataset.stage == Stage::Current && (!is_gathered || runs.has_run_of(&dataset.record.key.owner));
        if is_gathered {
            self.gathered.insert(id);
        } else {
            self.gathered.remove(&id);
        }
        self.short_of_nodes.remove(&id);
        self.short_of_memory.remove(&id);
        match dataset.stage {
            Stage::Retired(batch) if dataset.sessions == 0 && outbox.is_stored(batch) => {
                return dataset.record.shares.clear();
            }
            Stage::Current if !dataset.awaits_reports(cluster) => {}
            _ => return,
        }
        let (is_lost, shares) = (dataset.is_lost(cluster), dataset.record.shares.clone());
        // A run's dataset is made again if a task still needs it, so what is left of a lost one is of no use.
        if dataset.record.key.run.is_some_and(|run| is_lost || !runs.has_run(run)) {
            let key = dataset.record.key.clone();
            return self.remove(&key, outbox);
        }
        if is_lost && !dataset.may_come_back(cluster) {
            dataset.record.shares.clear();
        }
        if !is_lost {
            // A reader knows only the nodes that had blocks when it last asked.
            if dataset.sessions == 0 {
                dataset.give_up_surplus(cluster);
            }
            match dataset.add_copies(now, cluster) {
                Some(Shortage::Nodes) => _ = self.short_of_nodes.insert(id),
                Some(Shortage::Memory) => {
                    self.short_of_memory.insert(id);
                    self.memory_sought_at.get_or_insert(now);
                }
                None => dataset.refusals.clear(),
            }
        }
        if dataset.record.shares != shares {
            outbox.store(Record::Dataset(Box::new(dataset.record.clone())));
        }
    }

    /// Brings the memory and the orders of a dataset's nodes up to date. A node's memory counts from when it is given a
    /// share until it reports that the blocks are gone.
    pub(super) fn update_accounts(&mut self, id: Uuid, cluster: &mut Cluster, outbox: &mut Outbox) {
        let Some(dataset) = self.all.get_mut(&id) else { return };
        let (size, nothing) = (dataset.record.size, BlockSet::default());
        let is_repairable = dataset.stage == Stage::Current && dataset.missing().is_empty();
        let involved = dataset.record.shares.keys().chain(dataset.held.keys()).chain(dataset.counted.keys());
        for node in involved.cloned().collect::<BTreeSet<NodeName>>() {
            let index = cluster.find(&node);
            let is_present = index.is_some_and(|index| cluster[index].state != NodeState::Down);
            let (share, held) = (dataset.record.shares.get(&node), dataset.held.get(&node));
            let room = held.map_or(&nothing, |held| &held.room);
            let memory =
                if is_present { room.with(share.unwrap_or(&nothing)).memory(size) } else { Bytes::ZERO };
            let is_unsettled = !dataset.has_room_on(&node)
                || (share.is_none() && !room.is_empty())
                || (is_repairable && !dataset.undelivered(&node).is_empty())
                || held.is_some_and(|held| held.is_gathered && !dataset.keeps_gathered);

            let account = self.accounts.entry(node.clone()).or_default();
            account.memory = account.memory - dataset.counted.remove(&node).unwrap_or_default() + memory;
            if share.is_some() || held.is_some() {
                dataset.counted.insert(node.clone(), memory);
                account.datasets.insert(id);
            } else {
                account.datasets.remove(&id);
            }
            if is_unsettled && is_present {
                account.unsettled.insert(id);
            } else {
                account.unsettled.remove(&id);
            }
            if !account.unsettled.is_empty() {
                outbox.wake(&node);
            }
            if let Some(index) = index {
                cluster.set_dataset_memory(index, account.memory);
            }
            if account.datasets.is_empty() {
                self.accounts.remove(&node);
            }
        }
        if matches!(dataset.stage, Stage::Retired(_)) && dataset.counted.is_empty() && dataset.sessions == 0 {
            self.all.remove(&id);
        }
    }
}
