//! Memory, cpus and named resources, taken together.

use std::collections::BTreeMap;

use highwater_common::api::{BookedPart, Bounds, NodeSpec};
use highwater_common::ids::NodeName;
use highwater_common::link::Offer;
use highwater_common::units::{Bytes, Cpus};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub memory: Bytes,
    pub cpus: Cpus,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, u64>,
}

impl Amount {
    pub fn memory(memory: Bytes) -> Self {
        Self { memory, ..Self::default() }
    }

    /// Returns only the memory and cpus, which are all that a run's bounds limit.
    pub fn without_resources(&self) -> Self {
        Self { memory: self.memory, cpus: self.cpus, resources: BTreeMap::new() }
    }

    pub fn booked_on(self, node: &NodeName) -> BookedPart {
        BookedPart {
            node: node.clone(),
            memory_bytes: self.memory,
            cpus: self.cpus,
            resources: self.resources,
        }
    }

    pub fn count(&self, resource: &str) -> u64 {
        self.resources.get(resource).copied().unwrap_or(0)
    }

    pub fn has_resources(&self, wanted: &BTreeMap<String, u64>) -> bool {
        wanted.iter().all(|(name, count)| *count <= self.count(name))
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.memory <= room.memory && self.cpus <= room.cpus && room.has_resources(&self.resources)
    }

    pub fn add(&mut self, other: &Self) {
        self.memory += other.memory;
        self.cpus = self.cpus + other.cpus;
        for (name, count) in &other.resources {
            self.resources.insert(name.clone(), self.count(name).saturating_add(*count));
        }
    }

    /// No part of the result goes below zero.
    pub fn subtract(&mut self, other: &Self) {
        self.memory -= other.memory;
        self.cpus = self.cpus - other.cpus;
        for (name, count) in &mut self.resources {
            *count = count.saturating_sub(other.count(name));
        }
    }

    pub fn clamp_to(&mut self, most: &Self) {
        self.memory = self.memory.min(most.memory);
        self.cpus = self.cpus.min(most.cpus);
        for (name, count) in &mut self.resources {
            *count = most.count(name).min(*count);
        }
    }
}

impl From<&Offer> for Amount {
    fn from(offer: &Offer) -> Self {
        Self { memory: offer.memory, cpus: offer.cpus, resources: offer.resources.clone() }
    }
}

impl From<Bounds> for Amount {
    fn from(bounds: Bounds) -> Self {
        let memory = bounds.memory_bytes.unwrap_or(Bytes::MAX);
        Self { memory, cpus: bounds.cpus.unwrap_or(Cpus::MAX), resources: BTreeMap::new() }
    }
}

impl From<&BookedPart> for Amount {
    fn from(part: &BookedPart) -> Self {
        Self { memory: part.memory_bytes, cpus: part.cpus, resources: part.resources.clone() }
    }
}

impl From<&NodeSpec> for Amount {
    fn from(node: &NodeSpec) -> Self {
        Self { memory: node.memory_bytes, cpus: node.cpus, resources: node.resources.clone() }
    }
}
