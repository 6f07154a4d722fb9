//! Orders to bring a task's inputs to a node before the task starts there, and the node's answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::datasets::BlockMap;
use super::objects::ObjectOrder;
use super::peers::{Grant, Peer};
use super::surroundings::Workdir;
use crate::content::{Digest, Placed};
use crate::ids::{NodeName, RunId, TaskId};
use crate::sizing::is_default;
use crate::units::{Bytes, duration};
use crate::workflow::Input;

/// No two fetches have the same id, even across restarts of the coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FetchId {
    pub epoch: u32,
    pub serial: u64,
}

/// Asks a node for all that one task needs from elsewhere. It holds none of the task's memory or cpus.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetch {
    pub id: FetchId,
    pub run: RunId,
    pub task: TaskId,
    pub workdir: Workdir,
    pub owner: String,
    /// The user that the task runs as. With `None`, the node chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// `None` if the task needs no file of its run from another node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<FileList>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub datasets: Vec<WantedDataset>,
    /// `None` for a task that names nothing in S3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects: Option<Box<ObjectOrder>>,
}

/// Files that belong in a run's folder, and where to get each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileList {
    /// The run whose folder they belong in.
    pub run: RunId,
    pub owner: String,
    /// The name of that run's workflow, under which the node keeps the record of outputs.
    pub workflow: String,
    pub files: Vec<WantedFile>,
    /// The nodes that the files' holders refer to.
    pub peers: Vec<Peer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WantedFile {
    pub placed: Placed,
    /// If this is not empty, only these parts of a folder are wanted. Their paths start from that folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Input>,
    /// The nodes that have it, with the best first. Each is a position in [`FileList::peers`], with its grant.
    pub holders: Vec<(usize, Grant)>,
    /// True if the coordinator has it too, at [`upload_route`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_uploaded: bool,
}

/// The route from which an agent gets content that a run was submitted with. It takes `Range`. For a folder, it
/// serves both the manifest and each file in that.
pub fn upload_route(run: RunId, digest: Digest) -> String {
    format!("/api/v1/agent/uploads/{run}/{digest}")
}

/// The route from which an agent gets many uploads at once. It takes a JSON list of their digests, and answers with
/// their bytes one after another.
pub fn upload_batch_route(run: RunId) -> String {
    format!("/api/v1/agent/uploads/{run}")
}

/// Reports that a fetch has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    pub id: FetchId,
    /// What crossed the network for this fetch. A transfer that several fetches shared is in only one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transfers: Vec<Transfer>,
    /// The copies that were found to be bad by a fetch that still succeeded. Those of a failed fetch are in its
    /// failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_copies: Vec<BadCopy>,
    /// `None` if everything is in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<FetchFailure>,
}

/// The bytes that a fetch got from one source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    /// `None` for the coordinator's uploads, and for S3.
    pub from: Option<NodeName>,
    pub bytes: Bytes,
    /// The time that they took, without any wait for their turn.
    #[serde(with = "duration::seconds")]
    pub time: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchFailure {
    /// A phrase that names the file and the cause, such as `could not get calls/1.vcf from n2: connection refused`.
    pub reason: String,
    pub blame: Blame,
    /// The copies that their holders no longer have, or that did not match their digests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_copies: Vec<BadCopy>,
}

/// Says what could make a failed fetch succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// A source did not deliver. A later try may work.
    Source,
    /// The fetching node has a fault, such as a full disk. Another node may do better.
    Node,
    /// The task asks for something that is missing or forbidden. No other try would work.
    Task,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadCopy {
    pub node: NodeName,
    pub path: String,
    pub digest: Digest,
}

/// Asks a node to hash what an attempt leaves in its run's folder, so that other nodes can fetch it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publishing {
    pub owner: String,
    /// These paths, from the run's folder, are hashed after a success.
    pub outputs: Vec<String>,
    /// These are hashed after any other end, if they exist. They are the task's checkpoint, its log, and the
    /// outputs that it updates in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_on_failure: Vec<String>,
    /// Rises whenever the task has to start from the beginning, so that it finds no checkpoint from before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: u32,
}

/// The folder in a task's working directory that has the checkpoints of all tasks.
pub const CHECKPOINTS_FOLDER: &str = ".highwater-checkpoints";

impl Publishing {
    /// Returns the path of a task's checkpoint, from its working directory.
    pub fn checkpoint_folder(run: RunId, task: TaskId, generation: u32) -> String {
        match generation {
            0 => format!("{CHECKPOINTS_FOLDER}/{run}-{}", task.index()),
            _ => format!("{CHECKPOINTS_FOLDER}/{run}-{}.{generation}", task.index()),
        }
    }
}

/// A dataset that a node is to gather for a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WantedDataset {
    pub name: String,
    /// If the dataset cannot be had, this is the error with which the fetch fails.
    pub map: Result<BlockMap, (Blame, String)>,
}
