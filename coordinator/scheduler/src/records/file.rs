//! What is stored about the files of a run without a `workdir`.

use highwater_common::content::Placed;
use highwater_common::ids::NodeName;
use highwater_common::sizing::is_default;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A node whose own folder has files of a run. Another agent under the same name has another folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Home {
    pub node: NodeName,
    pub agent: Uuid,
}

/// A file or a folder that an attempt has left, or an upload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunFile {
    pub placed: Placed,
    /// The nodes that have a whole copy in their folder for the run. Some of them may be down or gone.
    pub holders: Vec<Home>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: FileStatus,
    /// The node that made it, if that is a Slurm allocation, whose folder outlasts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<NodeName>,
    #[serde(skip)]
    pub is_uploaded: bool,
}

impl RunFile {
    pub fn new(placed: Placed, status: FileStatus) -> Self {
        Self { placed, holders: Vec::new(), status, allocation: None, is_uploaded: false }
    }

    /// Whether its owner can download it even after all its holders have ended.
    pub fn is_in_allocation(&self) -> bool {
        self.allocation.as_ref().is_some_and(|name| self.holders.iter().any(|holder| holder.node == *name))
    }

    /// Whether the run has to keep this file, and has no copy on a node for which `is_there` holds.
    pub fn is_missing(&self, is_there: impl Fn(&Home) -> bool) -> bool {
        self.status == FileStatus::Output && !self.is_in_allocation() && !self.holders.iter().any(is_there)
    }

    pub fn add_holder(&mut self, holder: &Home) {
        if !self.holders.contains(holder) {
            self.holders.push(holder.clone());
        }
    }
}

/// Says what the loss of a file's last copy means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileStatus {
    /// A declared output, which is made again.
    #[default]
    Output,
    /// A task's `log`, which is made again only for a task that declares it as an input.
    Log,
    /// An output at whose path a later task has its own. It is made again only for a task that needs it.
    Replaced,
    /// A temporary output or a part of a `split` that has been used. Its holders have yet to remove it, and it is made
    /// again only for a task that needs it.
    Removed,
    /// A checkpoint, or an output with `update: true`, as an unsuccessful attempt left it. Tasks go on without it.
    Unfinished,
}

/// What a task's earlier attempts, and the loss of files, mean for its next attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileHistory {
    /// What unsuccessful attempts have left, in order of path.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<RunFile>,
    /// How often the task has been started anew because a file was lost.
    #[serde(skip_serializing_if = "is_default")]
    pub remakes: u32,
    /// The attempts up to this number have read files that have changed since, so nothing of theirs counts.
    #[serde(skip_serializing_if = "is_default")]
    pub void_attempts: u32,
    /// Rises whenever the task has to start from the beginning. Each generation has its own checkpoint.
    #[serde(skip_serializing_if = "is_default")]
    pub generation: u32,
    /// Whether the task has to run even if the outputs of its last success turn up. An expanded group with this mark
    /// has to list its items again.
    #[serde(skip_serializing_if = "is_default")]
    pub must_run: bool,
    /// For a group that has read its items from files: a digest of those items.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<u64>,
}
