//! The working directory and the environment in which a task runs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::limits::ProcessLimits;
use crate::ids::RunId;
use crate::text::OsText;

/// Where a task runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workdir {
    /// An absolute path, which must exist.
    At(PathBuf),
    /// A relative path, which may be empty, inside a folder that the agent makes for the run.
    Fresh(PathBuf),
    /// Like `Fresh`, but in the folder of this other run. An end run works in the folder of the run that has ended.
    FreshOf(RunId, PathBuf),
}

impl Workdir {
    /// Returns the run in whose folder the path is, if any. `own` is the run of the task.
    pub fn run_with_folder(&self, own: RunId) -> Option<RunId> {
        match self {
            Self::At(_) => None,
            Self::Fresh(_) => Some(own),
            Self::FreshOf(run, _) => Some(*run),
        }
    }
}

/// The variable that lists the runs around a task's own run, from the outermost on.
pub const OUTER_RUNS_VARIABLE: &str = "HIGHWATER_TASK_OUTER_RUNS";

/// What a run brings from the process that started it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Caller {
    /// Pairs of name and value.
    #[schema(value_type = Vec<Vec<OsText>>)]
    pub environment: Vec<(OsText, OsText)>,
    pub umask: u32,
    /// Only a local server applies these limits. A cluster's tasks have their agent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<ProcessLimits>,
    /// The abstract Unix socket on which a local `exec` hands over its open files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attach: Option<String>,
}

impl Caller {
    /// Whether the caller is part of a task of this run, directly or through other runs.
    pub fn is_inside(&self, run: RunId) -> bool {
        let outer =
            self.environment.iter().rfind(|(name, _)| name.as_bytes() == OUTER_RUNS_VARIABLE.as_bytes());
        outer.is_some_and(|(_, runs)| String::from_utf8_lossy(runs.as_bytes()).contains(&run.to_string()))
    }
}
