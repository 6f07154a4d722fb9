//! The JSON of plans, finish estimates, and explanations of tasks.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cpus::CpuBasis;
use super::pauses::PauseExplanation;
use super::runs::{Basis, TaskState};
use super::submissions::Submission;
use crate::ids::NodeName;
use crate::units::{Bytes, Cpus, Time};
pub use crate::workflow::NodeSpec;
use crate::workflow::{Listing, Listings, Policy};

pub const DEFAULT_CONFIDENCE: f64 = 0.9;

/// A request for a plan that uses the coordinator's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanRequest {
    pub submission: Submission,
    /// Idle nodes to plan for. Without them, the plan is for the nodes in service, with what is running and booked
    /// there.
    pub nodes: Option<Vec<NodeSpec>>,
    /// The total size of each task's inputs, where it is known.
    #[serde(default)]
    pub input_bytes: BTreeMap<String, Bytes>,
    /// For a run without a `workdir`: the sizes of its files, where they are known, by their paths from its folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub file_bytes: BTreeMap<String, Bytes>,
    /// For each `foreach` that reads files, the items in each of its sources. A group that is left out has one item.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Vec<Listing>>)]
    pub listings: Listings,
    /// The probability, above 0 and below 1, with which `finish_s` is to hold. The default is 0.9.
    pub confidence: Option<f64>,
    /// Plans as if every node had this much memory.
    pub node_memory_bytes: Option<Bytes>,
}

/// When and where each task would run, if every estimate held and every task succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub policy: Policy,
    pub makespan_s: f64,
    /// No plan for these tasks on these nodes is shorter.
    pub lower_bound_s: f64,
    /// The run ends by this time with the probability `confidence`, given how much durations vary.
    pub finish_s: f64,
    pub confidence: f64,
    /// The longest chain of dependencies.
    pub critical_path: Vec<String>,
    /// The tasks of each stage. Absent under `flow`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stages: Option<Vec<Vec<String>>>,
    /// Tasks that run only after a failure are left out.
    pub tasks: IndexMap<String, PlannedTask>,
    /// What travels to the nodes, in all. Absent if they share a folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_bytes: Option<Bytes>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlannedTask {
    pub node: NodeName,
    pub start_s: f64,
    pub end_s: f64,
    /// How much later the task could end without making the plan longer, if its dependants never had to wait for
    /// room.
    pub slack_s: f64,
    pub memory_bytes: Bytes,
    /// The cpus that the task counts as, and where that figure came from.
    pub cpus: Cpus,
    #[serde(default)]
    pub cpus_basis: Option<CpuBasis>,
}

/// Why a task is in its state, when it should start, and where its memory figure came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskExplanation {
    pub task: String,
    pub kind: String,
    pub state: TaskState,
    /// What the task waits for, or why it ended as it did.
    pub reason: Option<String>,
    /// Up to 100 of the task's parents that have not ended.
    pub waits_for: Vec<String>,
    /// When the task should start, or did start.
    pub starts_at: Option<Time>,
    pub node: Option<NodeName>,
    pub expected_duration_s: Option<f64>,
    /// What the task's next attempt would reserve now, or what its last attempt reserved.
    pub memory_bytes: Option<Bytes>,
    /// Present if that attempt has a forecast. It is then guaranteed only this much at its start, and after that what
    /// it uses. `memory_bytes` is its likely peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guaranteed_at_start_bytes: Option<Bytes>,
    pub basis: Option<Basis>,
    /// The number of successes that the learned figure for the next attempt is based on.
    pub successes: Option<u64>,
    /// The cpus that the task's next attempt would count as now, or that its last attempt counted as.
    #[serde(default)]
    pub cpus: Option<Cpus>,
    #[serde(default)]
    pub cpus_basis: Option<CpuBasis>,
    /// Present while the task's attempt is paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<PauseExplanation>,
    /// Present if `node` has yet to get some of the task's inputs. `starts_at` allows for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<TransferExplanation>,
}

/// What moving a task's inputs to its node should take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TransferExplanation {
    pub bytes: Bytes,
    /// The time from now, which allows for other transfers to the node.
    pub duration_s: f64,
    /// Null until a transfer has been measured. 100 MB a second is assumed until then.
    pub bandwidth_bytes_per_s: Option<Bytes>,
}
