//! What an agent says of its node.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Ended, Probed};
use crate::attempt::Enforcement;
use crate::ids::{AttemptId, NodeName};
use crate::units::{Bytes, Cpus, duration};

/// The state of a node, from its agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub node: NodeName,
    /// Kept in the agent's state directory. It tells a restart from another agent with the same name.
    pub agent: Uuid,
    /// New with each launcher. What an earlier launcher was given, and this one does not report, is lost.
    pub launcher: Uuid,
    /// The [`super::REVISION`] that both the agent and its launcher know.
    #[serde(default)]
    pub revision: u32,
    pub stamp: Stamp,
    pub offer: Offer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Allocation>,
    /// Every attempt that has been started and has not ended.
    pub running: Vec<Usage>,
    /// Attempts that have ended. Each is sent once, and again after a failed exchange, a restart of the
    /// agent, a new epoch or a long wait, until it is acknowledged.
    pub ended: Vec<Ended>,
    /// The epoch of the last orders heard. The first reports in an epoch have every unacknowledged result, as
    /// have those with `None`, from an agent that has heard no orders or is leaving. A coordinator answers with
    /// [`Orders::resend`] if this is another epoch, or if it is `None` while it awaits the node.
    pub epoch: Option<u32>,
    pub probed: Vec<Probed>,
    /// It can start nothing for now, since its launcher is on its way out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// The agent is shutting down, and has ended all its attempts. This is answered at once.
    pub leaving: bool,
}

/// Orders one side's messages. A later message has a greater stamp, across restarts too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// Counts the sender's starts.
    pub epoch: u32,
    pub sequence: u64,
}

/// What a node has for tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// Its capacity, less what ended attempts left in tmpfs, and less what is withheld.
    pub memory: Bytes,
    #[serde(default)]
    pub outside: OutsideLoad,
    pub cpus: Cpus,
    pub resources: BTreeMap<String, u64>,
    pub enforcement: Enforcement,
    /// Something that users of this node should know, such as why it has no cgroup.
    pub notice: Option<String>,
}

impl Offer {
    /// What it would have with no outside load.
    pub fn whole_memory(&self) -> Bytes {
        self.memory + self.outside.withheld
    }
}

/// What others do to a node's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideLoad {
    /// What is kept off the offer for now.
    pub withheld: Bytes,
    /// The machine is short of memory, and stalls for it.
    pub is_under_pressure: bool,
}

/// The job of a batch system in which an agent runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub job: String,
    /// By the node's clock. `None` where it has no limit.
    #[serde(default, with = "duration::optional_seconds")]
    pub left: Option<Duration>,
}

/// A running attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub attempt: AttemptId,
    pub used: Bytes,
    /// Starts at [`Launch::reservation`], and follows a learned attempt that outgrows it.
    pub reserved: Bytes,
    /// With its loans.
    #[serde(default)]
    pub cap: Bytes,
    /// What its JVMs have in their heaps.
    #[serde(default)]
    pub heap: Bytes,
    #[serde(with = "duration::seconds")]
    pub age: Duration,
}
