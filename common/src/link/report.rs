//! What an agent says of its node.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::datasets::DatasetReport;
use super::fetch::{FetchId, Fetched};
use super::peers::PeerOffer;
use super::probe::Probed;
use super::result::Ended;
use crate::attempt::Enforcement;
use crate::ids::{AttemptId, NodeName};
use crate::sizing::is_default;
use crate::units::{Bytes, Cpus, duration};

/// The state of a node, from its agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub node: NodeName,
    /// The agent keeps this id in its state directory. It distinguishes a restarted agent from another agent with the
    /// same name.
    pub agent: Uuid,
    /// Each launcher has a new id. An attempt is lost if an earlier launcher was given it and this launcher does not
    /// report it.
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
    /// The epoch of the last orders that the agent received, or `None` if it has received none or is leaving. The
    /// first reports in an epoch, and all with `None`, carry every unacknowledged result. The coordinator answers
    /// with [`super::Orders::resend`] if this is not its own epoch, or if it is `None` while the coordinator awaits
    /// the node.
    pub epoch: Option<u32>,
    pub probed: Vec<Probed>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: DataReport,
    /// True if the node can start nothing for the moment, because its launcher is exiting.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// True if the agent is shutting down and has ended all its attempts. Such a report is answered at once.
    pub leaving: bool,
}

/// What an agent says of the data that it fetches and serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataReport {
    /// How to reach the node and make grants for it. It is `None` in an agent's last report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offer: Option<Box<PeerOffer>>,
    /// Every fetch that is under way. One that was reported before and is in neither list is ordered again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fetching: Vec<FetchId>,
    /// Fetches that have ended. Each is in every report until orders no longer name it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fetched: Vec<Fetched>,
    #[serde(skip_serializing_if = "is_default")]
    pub datasets: DatasetReport,
}

/// Puts the messages of one sender in order. A later message has a greater stamp, even across restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// Counts the sender's starts.
    pub epoch: u32,
    pub sequence: u64,
}

/// What a node has for tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// The node's capacity, less what ended attempts left in tmpfs, and less what is withheld.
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
    /// Returns the memory that the node would offer if it had no outside load.
    pub fn whole_memory(&self) -> Bytes {
        self.memory + self.outside.withheld
    }
}

/// The effect on a node's memory of programs that are not Highwater's tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideLoad {
    /// The memory that is left out of the offer while those programs use it.
    pub withheld: Bytes,
    /// True if the machine is so short of memory that processes stall.
    pub is_under_pressure: bool,
}

/// The job of a batch system in which an agent runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub job: String,
    /// The time that the job has left by the node's clock, or `None` if it has no limit.
    #[serde(default, with = "duration::optional_seconds")]
    pub left: Option<Duration>,
}

/// A running attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub attempt: AttemptId,
    pub used: Bytes,
    /// What the node guarantees to the attempt just now. It rises with a learned attempt that outgrows it, and for an
    /// attempt with a forecast it also falls.
    pub reserved: Bytes,
    /// The attempt's cap, loans included.
    #[serde(default)]
    pub cap: Bytes,
    /// The memory that the attempt's JVMs have in their heaps.
    #[serde(default)]
    pub heap: Bytes,
    /// The time since the attempt's start, pauses included.
    #[serde(with = "duration::seconds")]
    pub age: Duration,
    /// The time for which the attempt has been paused so far, in all.
    #[serde(default, skip_serializing_if = "is_default", with = "duration::seconds")]
    pub paused_for: Duration,
    /// Present while the attempt is paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

/// An attempt's wait for more memory than its node has free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    #[serde(with = "duration::seconds")]
    pub lasted: Duration,
    /// How much more memory the attempt waits for.
    pub wants: Bytes,
}
