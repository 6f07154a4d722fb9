//! Nodes and their health.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::attempt::Enforcement;
use crate::ids::NodeName;
use crate::units::{Bytes, Cpus, Time};

/// This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    /// It takes work.
    Up,
    /// The coordinator has restarted, and has not yet heard from it.
    Awaited,
    /// Its agent left, or its lease ran out.
    Down,
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub name: NodeName,
    pub state: NodeState,
    /// It gets no new work, and its running attempts finish.
    #[serde(default)]
    pub draining: bool,
    pub enforcement: Enforcement,
    pub notice: Option<String>,
    pub health: NodeHealth,
    /// Its capacity, less `withheld_bytes`.
    pub memory_bytes: Bytes,
    /// What it does not offer for now, because of processes that are not Highwater's.
    pub withheld_bytes: Bytes,
    /// When its allocation ends.
    pub ends_at: Option<Time>,
    pub reserved_bytes: Bytes,
    pub used_bytes: Bytes,
    pub cpus: Cpus,
    pub reserved_cpus: Cpus,
    pub resources: BTreeMap<String, u64>,
    /// Against the mean node, as learned from the durations of tasks.
    pub speed: f64,
    /// Its number of attempts.
    pub running: u64,
    pub heard_at: Option<Time>,
}

impl Node {
    /// A node that is awaited may run attempts that the coordinator has yet to hear of.
    pub fn is_drained(&self) -> bool {
        self.draining && self.running == 0 && self.state != NodeState::Awaited
    }

    /// With its draining, or else its health.
    pub fn state_in_words(&self) -> String {
        let drain = if self.is_drained() { "drained" } else { "draining" };
        match self.state {
            NodeState::Up if self.draining => drain.into(),
            NodeState::Up if self.health.condition != Condition::Sound => self.health.condition.to_string(),
            state if self.draining => format!("{state}, {drain}"),
            state => state.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeList {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeHealth {
    pub condition: Condition,
    /// When it next takes a task, if it is backed off or quarantined.
    pub until: Option<Time>,
    /// From 0 to 1: a rough chance that it fails within a day.
    pub risk: f64,
    /// The different tasks that have failed on it since the last that succeeded.
    pub failures_in_a_row: u32,
    /// The second in a row quarantines it.
    pub alarms: u32,
    /// The latest of what its risk comes from, oldest first.
    pub evidence: Vec<Sign>,
}

/// This list may grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Sound,
    /// It takes no work for a short time.
    BackedOff,
    /// It takes no work for a long time.
    Quarantined,
    /// It takes one task at a time, until one goes well.
    OnProbation,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sound => "sound",
            Self::BackedOff => "backed off",
            Self::Quarantined => "quarantined",
            Self::OnProbation => "on probation",
        })
    }
}

/// Something that happened to a node, and counts against it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sign {
    pub at: Time,
    pub symptom: Symptom,
    /// Such as `align failed here, and then succeeded on n2`.
    pub detail: String,
}

/// This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    Loss,
    Failure,
    Slowness,
    Pressure,
}
