//! A node of the [`crate::rig::Rig`], and the attempts on it.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::api::NodeSpec;
use highwater_common::attempt::Enforcement;
use highwater_common::ids::{AttemptId, NodeName, RunId};
use highwater_common::link::{Fetched, Launch, OutsideLoad, Probed};
use highwater_common::units::{Bytes, Time};
use uuid::Uuid;

/// An attempt that a node was told to start.
#[derive(Clone)]
pub struct Started {
    pub node: NodeName,
    pub at: Time,
    pub launch: Launch,
    pub used: Bytes,
    pub reserved: Bytes,
    /// The node has been told to end it.
    pub is_stopping: bool,
    /// Since when it is paused, and how much more memory it waits for.
    pub pause: Option<(Time, Bytes)>,
    /// The length of its pauses that have ended.
    pub paused_earlier: Duration,
}

impl Started {
    pub fn paused_for(&self, now: Time) -> Duration {
        self.paused_earlier + self.pause.map_or(Duration::ZERO, |(since, _)| now - since)
    }
}

pub struct Agent {
    pub spec: NodeSpec,
    /// An agent that has lost its state directory has another id.
    pub id: Uuid,
    pub running: BTreeMap<AttemptId, Started>,
    /// It neither reports nor hears.
    pub is_silent: bool,
    pub scratch: Vec<RunId>,
    pub outside: OutsideLoad,
    pub enforcement: Enforcement,
    /// The end of its allocation.
    pub ends_at: Option<Time>,
    /// What it has yet to report.
    pub probed: Vec<Probed>,
    pub fetched: Vec<Fetched>,
}

impl Agent {
    pub fn new(spec: NodeSpec, id: Uuid) -> Self {
        Self {
            spec,
            id,
            running: BTreeMap::new(),
            is_silent: false,
            scratch: Vec::new(),
            outside: OutsideLoad::default(),
            enforcement: Enforcement::CgroupV2,
            ends_at: None,
            probed: Vec::new(),
            fetched: Vec::new(),
        }
    }
}
