//! The memory that datasets take of a node.
//!
//! It comes off the capacity of the node's timeline, and is not a claim in it. A claim is expected to end, so a task
//! would have room held for it, and be planned for, where it can never fit.

use highwater_common::api::Window;
use highwater_common::units::{Bytes, Time};

use super::{Cluster, DatasetPlaces, Node, NodeIndex};
use crate::amount::Amount;
use crate::records::DatasetKey;

impl Node {
    /// Gives the timeline all that the node offers, less the memory of its datasets.
    pub(super) fn resize_timeline(&mut self) {
        let mut capacity = Amount::from(&self.record.offer);
        capacity.memory -= self.dataset_memory;
        self.timeline.resize(capacity);
    }

    /// Returns the memory that a dataset could have for good: no attempt is expected to use it, and nobody has booked it.
    pub fn room_for_datasets(&self, now: Time) -> Bytes {
        let free = self.timeline.free().memory;
        match self.timeline.bookings().iter().map(|booked| booked.window.end).max() {
            Some(end) => free.min(self.timeline.free_throughout(now, Window { start: now, end }).memory),
            None => free,
        }
    }
}

impl Cluster {
    pub fn set_dataset_memory(&mut self, index: NodeIndex, memory: Bytes) {
        if self[index].dataset_memory == memory {
            return;
        }
        self.update(index, |node| {
            node.dataset_memory = memory;
            node.resize_timeline();
        });
        let node = &self[index];
        if node.timeline.hold().is_some_and(|hold| !hold.amount.fits_in(node.capacity())) {
            self.drop_hold_on(index);
        }
        self.change_shape();
    }

    /// Finds the dataset that a run has made under this key, or else the one that its owner has put under that name.
    pub fn dataset_places(&self, key: DatasetKey) -> Option<&DatasetPlaces> {
        self.dataset_places.get(&key).or_else(|| self.dataset_places.get(&DatasetKey { run: None, ..key }))
    }

    pub fn set_dataset_places(&mut self, key: DatasetKey, places: Option<DatasetPlaces>) {
        if self.dataset_places.get(&key) != places.as_ref() {
            match places {
                Some(places) => self.dataset_places.insert(key, places),
                None => self.dataset_places.remove(&key),
            };
            self.change_shape();
        }
    }

    pub fn set_has_listed_datasets(&mut self, index: NodeIndex, has_listed: bool) {
        self.update(index, |node| node.has_listed_datasets = has_listed);
    }
}
