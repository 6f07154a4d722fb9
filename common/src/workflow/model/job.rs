//! What a job of an open run has beyond the keys of any task.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::TaskId;
use crate::sizing::is_default;
use crate::units::{Bytes, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobKeys {
    pub rule: String,
    pub submitted_at: Time,
    /// A digest of the job as it was sent, without its variables. It tells a repeated request from another job.
    pub digest: String,
    /// The job's `env`, as positions in its run's table of variables. That table is kept out of the store, since it
    /// may hold secrets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub clear_env: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "is_default")]
    pub knows_request: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reserves_request: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub files: JobFiles,
    /// The conditions on earlier jobs, sorted. Those jobs are the task's parents.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<(TaskId, Milestone)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttle: Option<Throttle>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

impl JobKeys {
    /// Lists what this job needs an earlier job to have done.
    pub fn milestones_of(&self, parent: TaskId) -> impl Iterator<Item = Milestone> {
        let first = self.after.partition_point(|(job, _)| *job < parent);
        self.after[first..].iter().take_while(move |(job, _)| *job == parent).map(|(_, when)| *when)
    }
}

/// The files that a node handles for a job. Relative paths start at the job's working directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobFiles {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub append: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remove_before_restart: Vec<String>,
}

/// What an earlier job must have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    #[default]
    Success,
    /// It has ended without success: it failed, or was cancelled or skipped.
    Failure,
    /// It has ended in any way.
    End,
    /// It has started, or has ended without starting.
    Start,
}

/// A limit on how many jobs of one group run at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Throttle {
    pub group: String,
    #[schema(minimum = 1)]
    pub most: u32,
}
