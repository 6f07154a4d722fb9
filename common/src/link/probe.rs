//! The coordinator's questions about a task's files, and a node's answers.

use serde::{Deserialize, Serialize};

use super::fetch::{FetchFailure, FileList};
use super::files::{FileFacts, Filing, Notice};
use super::objects::ObjectOrder;
use super::surroundings::Workdir;
use crate::ids::{RunId, TaskId};
use crate::workflow::{Input, Listing, Source};

/// Asks for the facts of a task's files, and for the items of its `foreach`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub run: RunId,
    pub task: TaskId,
    pub workdir: Workdir,
    pub paths: Vec<Input>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Source>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filing: Option<Box<Filing>>,
    /// `None` for a task that names nothing in S3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects: Option<Box<ObjectOrder>>,
    /// The umask for what the node writes into the record. With `None`, it is the agent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub umask: Option<u32>,
    /// Temporary outputs that the node is to remove, if this run made or reused them and they can be made again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removals: Vec<String>,
    /// The user whose rights the node reads the files with. With `None`, the node chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The files that the task needs and that the node lacks. It answers as if it had them, but fetches only the
    /// manifests of folders, and the sheets and files of lines that it has to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elsewhere: Option<Box<FileList>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probed {
    pub run: RunId,
    pub task: TaskId,
    /// The facts of each path, or `None` for a path that is missing.
    pub files: Vec<Option<FileFacts>>,
    /// The items of each source, or a phrase that says why it has none, such as "samples.csv has no column `bam`".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listings: Vec<Result<Listing, String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
    /// Set if the node could not get what it needed of [`Probe::elsewhere`]. The rest of the answer is then empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<FetchFailure>>,
}

impl Probed {
    /// Makes an empty answer to a probe.
    pub fn to(probe: &Probe) -> Self {
        Self {
            run: probe.run,
            task: probe.task,
            files: Vec::new(),
            listings: Vec::new(),
            notices: Vec::new(),
            failure: None,
        }
    }
}
