//! The JSON of the files that runs without a `workdir` leave on their nodes.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::content::Digest;
use crate::ids::{NodeName, RunId};
use crate::link::{ListedFile, Omission, ServedFile};
use crate::units::{Bytes, Time};
use crate::wording::counted;

const MOST_EXAMPLES: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FilePage {
    pub run: RunId,
    /// False while tasks may still change the files.
    pub has_ended: bool,
    pub ended_at: Option<Time>,
    /// When the files expire. Null if they stay until they are discarded, and while the run is live.
    pub kept_until: Option<Time>,
    /// If the files have been discarded or have expired, a sentence that says when.
    pub removed: Option<String>,
    /// Sorted by path. A declared output is listed once. Any other path is listed once for each node that has it, on
    /// the same page.
    pub files: Vec<RunFile>,
    /// The links in declared outputs that stay inside the run's folder.
    #[serde(default)]
    pub links: Vec<OutputLink>,
    /// The empty folders in declared outputs.
    #[serde(default)]
    pub empty_folders: Vec<String>,
    pub omitted: Vec<OmittedFile>,
    #[serde(default)]
    pub lost: Vec<LostOutput>,
    /// The nodes whose files are missing from this page.
    pub unreached: Vec<UnreachedNode>,
    /// The nodes that do not answer, and that the run has gone on without. Only undeclared files can be missing.
    #[serde(default)]
    pub bypassed: Vec<UnreachedNode>,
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
    /// The BLAKE3 hash of what its task made, if it is a declared output or lies in one.
    pub digest: Option<Digest>,
    /// The path of that output.
    pub output: Option<String>,
    /// The other nodes that have this version of the output.
    #[serde(default)]
    pub also_on: Vec<NodeName>,
    /// True if somebody has fetched this version.
    #[serde(default)]
    pub is_fetched: bool,
}

impl RunFile {
    pub fn undeclared(path: String, node: NodeName, facts: ServedFile) -> Self {
        Self { path, node, facts, digest: None, output: None, also_on: Vec::new(), is_fetched: false }
    }

    pub fn listed(&self) -> ListedFile {
        let (size_bytes, version) = (self.facts.size_bytes, self.facts.version.clone());
        ListedFile { path: self.path.clone(), size_bytes, version, output: self.output.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OutputLink {
    pub path: String,
    pub target: String,
}

/// A declared output or a log that no node which answers has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LostOutput {
    pub path: String,
    /// A phrase such as `the node n2 is down`.
    pub reason: String,
    /// True if a retry of the run would make it again. That is not so for a log.
    pub is_made_again: bool,
    /// Null unless it is a single file.
    pub digest: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FileBatch {
    pub node: NodeName,
    pub files: Vec<ListedFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct FetchReport {
    pub files: Vec<ListedFile>,
    /// The run's `ended_at`, if the caller has all its declared outputs. Its uploads then need not be kept.
    pub all_outputs_as_of: Option<Time>,
}

/// The files of a run that nobody has fetched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Unfetched {
    pub files: u64,
    pub size_bytes: Bytes,
    /// The paths of the first few.
    pub examples: Vec<String>,
}

impl Unfetched {
    pub fn add(&mut self, path: &str, size: Bytes) {
        self.files += 1;
        self.size_bytes += size;
        if self.examples.len() < MOST_EXAMPLES {
            self.examples.push(path.into());
        }
    }
}

/// Writes a sentence without its full stop.
impl fmt::Display for Unfetched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (files, examples) = (counted(self.files, "file"), self.examples.join(", "));
        let others = if self.files > self.examples.len() as u64 { " and others" } else { "" };
        write!(f, "Nobody had fetched {files} ({}): {examples}{others}", self.size_bytes)
    }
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
    /// Null if the coordinator has forgotten the run, or its files were removed before.
    pub unfetched: Option<Unfetched>,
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
