//! Where files came from: what `highwater why` shows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::RunId;
use crate::units::{Bytes, Time};

/// The tasks that made some files, and those that made their inputs, back to the raw data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Lineage {
    /// The files that were asked about. A folder that holds outputs stands for those outputs.
    pub files: Vec<TracedFile>,
    /// Each task appears once, and nearer ancestors come first.
    pub tasks: Vec<TracedTask>,
}

/// A file as a task made it or read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TracedFile {
    /// The path is absolute, or starts from the `directory` of the task that made or read the file.
    pub path: String,
    pub role: TracedRole,
    /// The size when the file was made or read.
    pub size_bytes: Option<Bytes>,
    pub state: TracedState,
    /// The name of the task that made the file, or null if no task did.
    pub made_by: Option<String>,
    /// That task's index in `tasks`. It is null for a task beyond the depth that was asked for.
    pub made_by_index: Option<usize>,
    /// The file has been made again since it was read, so the task in `tasks` is a later one than made what was read.
    pub made_again: bool,
    /// The file was changed after its task made it, and before it was read.
    pub edited: bool,
}

/// What a file was to a task. This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TracedRole {
    Output,
    Input,
    Script,
    /// Data that the command names without declaring it.
    Data,
    Image,
    Environment,
}

/// How a file compares with what was made or read. This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TracedState {
    Unchanged,
    Changed,
    Missing,
    /// The file was temporary, and has been removed after use.
    Removed,
    /// No task is known to have made or read the file.
    Unrecorded,
    /// The file is an object in S3, which could not be asked about it.
    Unchecked,
}

/// The last success of a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TracedTask {
    pub task: String,
    pub workflow: String,
    pub run: RunId,
    /// The run directory, where it is now.
    pub directory: String,
    /// The working directory, from `directory`. It is empty for `directory` itself.
    pub workdir: String,
    pub command: String,
    /// The params that the command or its scripts mention.
    pub params: BTreeMap<String, String>,
    /// The task's `env` and items, without secrets.
    pub variables: BTreeMap<String, String>,
    pub environment: Option<TracedEnvironment>,
    pub container: Option<String>,
    /// True if `highwater adopt` took the outputs as they were. The task then has no node and no cost.
    pub adopted: bool,
    pub node: Option<String>,
    pub started_at: Option<Time>,
    pub ended_at: Time,
    pub duration_s: Option<f64>,
    pub cpu_time_s: Option<f64>,
    pub peak_bytes: Option<Bytes>,
    /// Each file that the task read, including its scripts.
    pub inputs: Vec<TracedFile>,
    pub outputs: Vec<String>,
}

/// A task's `environment`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TracedEnvironment {
    pub conda: Option<String>,
    pub venv: Option<String>,
    pub modules: Vec<String>,
}
