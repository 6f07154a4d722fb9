//! The JSON of the files that runs without a `workdir` leave on their nodes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{NodeName, RunId};
use crate::link::{Omission, ServedFile};
use crate::units::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FilePage {
    pub run: RunId,
    /// False while tasks may still change the files.
    pub has_ended: bool,
    /// When the files expire. Null if they stay until they are discarded, and while the run is live.
    pub kept_until: Option<Time>,
    /// If the files have been discarded or have expired, a sentence that says when.
    pub removed: Option<String>,
    /// Sorted by path. A path that several nodes have is listed once for each of them, on the same page.
    pub files: Vec<RunFile>,
    pub omitted: Vec<OmittedFile>,
    /// The nodes whose files are missing from this page.
    pub unreached: Vec<UnreachedNode>,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

/// A regular file in a run's folder on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunFile {
    /// Relative to the run's folder.
    pub path: String,
    pub node: NodeName,
    #[serde(flatten)]
    pub facts: ServedFile,
}

/// Something in a run's folder that cannot be fetched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OmittedFile {
    pub path: String,
    pub node: NodeName,
    pub reason: Omission,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UnreachedNode {
    pub node: NodeName,
    /// A phrase such as `the node n2 is down`.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Discarded {
    pub run: RunId,
    /// The nodes that no longer have a folder of the run.
    pub removed_from: Vec<NodeName>,
    pub unreached: Vec<UnreachedNode>,
    /// True if the coordinator remembers the run, and so removes its folders from the unreached nodes later.
    pub continues: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FolderList {
    /// Sorted by the end of their runs, latest first.
    pub folders: Vec<RunFolder>,
    pub unreached: Vec<UnreachedNode>,
}

/// A run's folder on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunFolder {
    pub run: RunId,
    /// Null if neither the coordinator nor the node knows the run.
    pub name: Option<String>,
    pub owner: Option<String>,
    pub ended_at: Option<Time>,
    pub node: NodeName,
    /// The folder's absolute path on the node.
    pub path: String,
    /// When the folder expires. Null if it stays until it is discarded, and while the run is live.
    pub kept_until: Option<Time>,
}
