//! What a node is told about a task's files, and what it finds out about them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::surroundings::Workdir;
use crate::units::{Bytes, duration};

/// The size, time and identity of a file, of a directory with all that is in it, or of all that a glob matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileFacts {
    pub size: Bytes,
    /// Nanoseconds since the Unix epoch, by the file system's clock.
    pub modified_ns: i64,
    /// This changes with the name, size or time of any file in a directory or a glob. It is 0 for a single file.
    #[serde(default)]
    pub digest: u64,
    /// This changes when a link leads somewhere else, and with the content of a small file. It is 0 if unknown.
    #[serde(default)]
    pub identity: u64,
}

impl FileFacts {
    pub fn is_unchanged_since(self, earlier: Self) -> bool {
        // A directory's own time moves when a file is set aside and put back, so only its digest counts.
        let has_same_time = self.digest != 0 || self.modified_ns == earlier.modified_ns;
        let has_same_identity = earlier.identity == 0 || self.identity == earlier.identity;
        (self.size, self.digest) == (earlier.size, earlier.digest) && has_same_time && has_same_identity
    }
}

/// What a node needs in order to keep and use the record of a workflow's outputs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filing {
    /// The run directory, which holds `.highwater/`.
    pub project: Workdir,
    pub workflow: String,
    pub task: String,
    /// The task's outputs that stay in place when an attempt starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub updated: Vec<String>,
    /// True if other tasks go on after this task fails. Its earlier outputs must then not be put back for them to
    /// read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_fail: bool,
    /// True if the task has `leftovers: true`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_leftovers: bool,
    /// True if any task of the workflow has a temporary output.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_temporary_files: bool,
    /// The names of groups that have ended and of parents that an `if` has skipped. The task may read their outputs
    /// without declaring that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gathered: Vec<String>,
    /// The tasks whose outputs from earlier runs this task may not read, even by name. They are groups, and parents
    /// that have failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubtful_tasks: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Awaited>,
}

/// Outputs that other nodes have just made, and that a network file system may not show here yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awaited {
    /// The paths are absolute. The node waits only for those that the task reads.
    pub paths: Vec<String>,
    #[serde(with = "duration::seconds")]
    pub patience: Duration,
}

/// What a command depends on besides its declared inputs, as far as its text and its scripts show that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mentions {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<NamedFile>,
    /// A digest of the caller's variables that are mentioned, or 0 if there are none.
    pub variables: u64,
}

impl Mentions {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.variables == 0
    }
}

/// A file that a command, or one of its scripts, names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedFile {
    /// The path is absolute, or relative to the task's working directory.
    pub path: String,
    pub role: FileRole,
    pub facts: FileFacts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileRole {
    /// A script, or another program that is not the system's.
    Script,
    /// A container's image, or its root folder.
    Image,
    Data,
}

/// Something that an attempt's user should know, whatever its outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub topic: Topic,
    /// Whole sentences, which follow the task's name and a colon.
    pub text: String,
}

/// A run shows only a few notices of each topic, so that one frequent topic does not hide the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    KeptFiles,
    FailedOutputs,
    Leftovers,
    KilledProcesses,
    Environments,
    Logs,
}
