//! The JSON of plans, finish estimates, and explanations of tasks.

use std::collections::BTreeMap;
use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Submission, TaskState};
use crate::ids::NodeName;
use crate::units::{Bytes, Cpus, Time};
use crate::workflow::{Listing, Listings, Policy};

pub const DEFAULT_CONFIDENCE: f64 = 0.9;

/// A node to plan for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    pub name: NodeName,
    pub memory_bytes: Bytes,
    pub cpus: Cpus,
    #[serde(default)]
    pub resources: BTreeMap<String, u64>,
    /// At 2, tasks take half as long. The default is 1, and it counts as from 0.001 to 1000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
}

/// A request for a plan that uses the coordinator's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanRequest {
    pub submission: Submission,
    /// Idle nodes to plan for. Without it, the nodes in service, with what is running and booked on them.
    pub nodes: Option<Vec<NodeSpec>>,
    /// The total size of each task's inputs, where it is known.
    #[serde(default)]
    pub input_bytes: BTreeMap<String, Bytes>,
    /// For each `foreach` that reads files, what each of its sources holds. A group that is not here has one item.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Vec<Listing>>)]
    pub listings: Listings,
    /// The chance, above 0 and below 1, with which `finish_s` is to hold. The default is 0.9.
    pub confidence: Option<f64>,
    /// Plans as if every node had this much.
    pub node_memory_bytes: Option<Bytes>,
}

/// When and where each task would run, if every estimate held and every task succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub policy: Policy,
    pub makespan_s: f64,
    /// No plan for these tasks on these nodes is shorter.
    pub lower_bound_s: f64,
    /// It is done by then with the chance `confidence`, given how much durations vary.
    pub finish_s: f64,
    pub confidence: f64,
    /// The longest chain of dependencies.
    pub critical_path: Vec<String>,
    /// Only under the stage policies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stages: Option<Vec<Vec<String>>>,
    /// Without the tasks that run only after a failure.
    pub tasks: IndexMap<String, PlannedTask>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlannedTask {
    pub node: NodeName,
    pub start_s: f64,
    pub end_s: f64,
    /// How much later it could end before its dependants must end after the plan does, had they room.
    pub slack_s: f64,
    pub memory_bytes: Bytes,
    pub cpus: Cpus,
}

/// When a live run should end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FinishEstimate {
    /// As likely sooner as later.
    pub expected_at: Time,
    /// Nine times in ten.
    pub likely_by: Time,
}

/// Where a reservation's size came from. This list may grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    #[default]
    Fixed,
    History,
    FirstGuess,
    FairShare,
    FirstOfKind,
    Outgrown,
    Samples,
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fixed => "the fixed size in its file",
            Self::History => "learned from the history of its kind",
            Self::FirstGuess => "the `start` in its file, since its kind has no history",
            Self::FairShare => "a fair share of a node for its cpus, since its kind has no history",
            Self::FirstOfKind => "a quarter above what the first tasks of its kind are using",
            Self::Samples => "extrapolated from runs on samples of its input, since its kind has no history",
            Self::Outgrown => "more than an earlier attempt ran out of",
        })
    }
}

/// Why a task is where it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskExplanation {
    pub task: String,
    pub kind: String,
    pub state: TaskState,
    /// What it waits for, or why it ended so.
    pub reason: Option<String>,
    /// Up to 100 of its parents that have not ended.
    pub waits_for: Vec<String>,
    /// When and where it should start, or did.
    pub starts_at: Option<Time>,
    pub node: Option<NodeName>,
    pub expected_duration_s: Option<f64>,
    /// What its next attempt would reserve now, or what its last did.
    pub memory_bytes: Option<Bytes>,
    pub basis: Option<Basis>,
    /// The successes that a learned figure for a next attempt rests on.
    pub successes: Option<u64>,
}
