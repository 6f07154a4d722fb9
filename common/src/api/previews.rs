//! The JSON of dry runs and adoptions.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cpus::CpuBasis;
use crate::units::{Bytes, Cpus};

/// What a run would do if it were started now, and nothing in it failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub name: String,
    /// Parents come before their children. A `foreach` or a `use` is replaced by its members, if they are known.
    pub tasks: IndexMap<String, PreviewedTask>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PreviewedTask {
    pub would_run: bool,
    /// Null unless the task would run.
    pub runs_because: Option<String>,
    /// Why the task would not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The group that this task is a member of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// True for a group whose items are not known yet. Its memory and duration are then those of one member.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unexpanded: bool,
    pub command: String,
    /// The items and named paths that the command gets, if the task would run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// Given if the task would run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// Given if the task would run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// What the task would reserve. Null if it would not run, or if neither the file nor history says.
    pub memory_bytes: Option<Bytes>,
    /// Null in the same cases.
    pub expected_duration_s: Option<f64>,
    /// The cpus that the task would count as, before they are fitted to the nodes and to the run's bounds. Given if
    /// the task would run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus_basis: Option<CpuBasis>,
}

/// Which tasks have been taken as done because their outputs exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Adoption {
    pub name: String,
    pub tasks: IndexMap<String, AdoptedTask>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AdoptedTask {
    pub adopted: bool,
    /// True if the task has been adopted, or was done already.
    pub is_done: bool,
    /// Why the task has not been adopted. For one that has, why it would otherwise have run again.
    pub reason: Option<String>,
}
