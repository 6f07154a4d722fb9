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
    /// The node takes work.
    Up,
    /// The coordinator has restarted, and the node has not reported since.
    Awaited,
    /// The node's agent left, or its lease ran out.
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
    /// True if the node gets no new work while its running attempts finish.
    #[serde(default)]
    pub draining: bool,
    pub enforcement: Enforcement,
    pub notice: Option<String>,
    pub health: NodeHealth,
    /// The node's capacity, less `withheld_bytes`.
    pub memory_bytes: Bytes,
    /// The memory that the node does not offer at present, because other programs are using it.
    pub withheld_bytes: Bytes,
    /// When the node's allocation ends.
    pub ends_at: Option<Time>,
    /// What attempts, scratch folders and datasets have reserved.
    pub reserved_bytes: Bytes,
    pub used_bytes: Bytes,
    /// The part of `reserved_bytes` and of `used_bytes` that datasets hold.
    #[serde(default)]
    pub dataset_bytes: Bytes,
    /// While the node is draining, the number of datasets that still need it.
    #[serde(default)]
    pub datasets_to_move: u64,
    pub cpus: Cpus,
    pub reserved_cpus: Cpus,
    pub resources: BTreeMap<String, u64>,
    /// The node's speed relative to the mean node, as learned from the durations of tasks.
    pub speed: f64,
    /// The number of attempts that are running on the node.
    pub running: u64,
    /// How many of those are paused, waiting for memory.
    #[serde(default)]
    pub paused: u64,
    /// How much more memory the paused attempts wait for, together.
    #[serde(default)]
    pub wanted_bytes: Bytes,
    /// What the node has fetched for its tasks since the coordinator's start.
    #[serde(default)]
    pub fetched_bytes: Bytes,
    /// How fast that has arrived of late. Null until a transfer of 1 MiB or more has been measured.
    #[serde(default)]
    pub bandwidth_bytes_per_s: Option<Bytes>,
    pub heard_at: Option<Time>,
}

impl Node {
    /// An awaited node never counts as drained, since it may run attempts that the coordinator has not heard of.
    pub fn is_drained(&self) -> bool {
        self.draining && self.running == 0 && self.datasets_to_move == 0 && self.state != NodeState::Awaited
    }

    /// Returns a sentence on the attempts that are paused, if there are any.
    pub fn pauses_in_words(&self) -> Option<String> {
        let (count, wanted) = (self.paused, self.wanted_bytes);
        match count {
            0 => None,
            1 => Some(format!(
                "1 task is paused, and waits for memory. It needs at least {wanted} more to go on."
            )),
            _ => Some(format!(
                "{count} tasks are paused, and wait for memory. They need at least {wanted} more to go on."
            )),
        }
    }

    /// Describes the node's state, along with whether it is draining, or else its health.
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
    /// When the node takes tasks again, if it is backed off or quarantined.
    pub until: Option<Time>,
    /// A rough probability, from 0 to 1, that the node fails within a day.
    pub risk: f64,
    /// The number of different tasks that have failed on the node since its last success.
    pub failures_in_a_row: u32,
    /// The number of alarms in a row. The second quarantines the node.
    pub alarms: u32,
    /// The latest events that the risk is based on, oldest first.
    pub evidence: Vec<Sign>,
}

/// This list may grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Sound,
    /// The node takes no work for a short time.
    BackedOff,
    /// The node takes no work for a long time.
    Quarantined,
    /// The node takes one task at a time, until a task goes well.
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
    /// A description, such as `align failed here, and then succeeded on n2`.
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
