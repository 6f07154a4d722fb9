//! What the coordinator asks a node in order to decide which tasks of a workflow need to run, and the node's answers.
//!
//! The inquiries of one survey share an id, so the node reads the project's list of successes only once for them all.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::{FileFacts, Mentions};
use super::lineage::LineageQuestion;
use super::objects::ObjectAccess;
use super::provenance::{Provenance, Recipe, ResultId, Shape};
use super::surroundings::Caller;
use crate::ids::RunId;
use crate::units::{Bytes, Time};
use crate::workflow::{Container, Input, Listing, Source};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inquiry {
    pub project: Arc<Project>,
    pub question: Question,
}

/// What all the inquiries of one survey have in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    /// Tells this survey from all others, also from an earlier survey of the same run.
    pub survey: uuid::Uuid,
    /// The run that the survey is for. A dry run and an adoption have an id that no real run has.
    pub run: RunId,
    /// The run directory, which holds `.highwater/`.
    pub directory: PathBuf,
    pub workflow: String,
    pub params: BTreeMap<String, String>,
    /// The user whose rights the node uses. With `None`, the node chooses.
    pub user: Option<String>,
    /// With `None`, tasks would get the agent's environment.
    pub caller: Option<Arc<Caller>>,
    /// In a dry run the node must not create, change or move any file.
    pub is_dry_run: bool,
}

/// Each variant names the type of its answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Has the node count these successes as older than all in the project's own list. The answer is `()`.
    Recall(Vec<StoredSuccess>),
    /// Asks for the items of a `foreach`. The answer is a `Vec<Listed>`, with one for each source.
    List { workdir: PathBuf, sources: Vec<Source>, access: Option<Box<ObjectAccess>> },
    /// Asks how each of these `split` and `tune` groups was last expanded. The answer is a `Vec<Option<Shape>>`.
    Shapes(Vec<String>),
    /// Compares each task with its last success. The answer is a `Vec<Finding>`.
    Examine(Vec<Examinee>),
    /// Records the outputs of these successes as belonging to the run, so that they are not taken for leftovers. The
    /// answer is `()`.
    Claim(Vec<(String, ResultId)>),
    /// Records each task as having succeeded, with its files as they are now. The answer is `()`.
    Adopt(Vec<(Examinee, Provenance)>),
    /// Asks where files came from. It belongs to no survey, and takes only the user from its project. The answer is a
    /// `Result<Lineage, String>`, whose error names a path that is not known.
    Trace(LineageQuestion),
    /// Ends the survey. The answer is `()`.
    Close,
}

/// The items of one source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// A glob also lists leftovers, and the temporary outputs that have been removed.
    pub listing: Listing,
    /// For each row of a glob that is or lies in a recorded output: the row's index, and that output's absolute path.
    pub outputs: Vec<(usize, PathBuf)>,
}

/// A task whose files a node is to look at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Examinee {
    pub name: String,
    pub recipe: Recipe,
    /// The path is absolute, or relative to the run directory. It may be empty.
    pub workdir: String,
    pub inputs: Vec<Input>,
    pub outputs: Vec<String>,
    /// The indexes of the outputs that may be missing, because they are removed after use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub temporary: Vec<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_leftovers: bool,
    /// The shell text and arguments in which to look for [`Mentions`].
    pub command_texts: Vec<String>,
    /// The variables that the workflow gives the task, without its params.
    pub env: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    /// The files that define the task's software environment. They count by their content.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub environment_files: Vec<String>,
    /// `None` for a task that names nothing in S3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<Box<ObjectAccess>>,
}

/// What a node has found out about one task. It says nothing of the task's parents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// The task has succeeded, and its recipe and its files are as they were then.
    Done(Done),
    Stale(Stale),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    /// The run in which the task ran.
    pub run: RunId,
    pub result: ResultId,
    /// The results that the task was made from.
    pub upstream: ResultId,
    /// When the task ended, in nanoseconds since the Unix epoch by its node's clock.
    pub ended_ns: i64,
    /// The total size of the task's inputs when it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_size: Option<Bytes>,
    /// The indexes of the temporary outputs that are not there, or not whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<usize>,
}

/// The reason to run a task of which nothing is known.
pub const NEVER_SUCCEEDED: &str = "it has not succeeded before";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stale {
    /// A phrase such as `its script train.py changed`.
    pub because: String,
    /// False if the task has never succeeded, or did not the last time that it ran.
    pub has_succeeded: bool,
    /// The total size of the task's inputs as they are now, or else as they were when it last ran.
    pub input_size: Option<Bytes>,
    /// The first input that is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_input: Option<String>,
    /// The first output that is missing and is not temporary.
    pub missing_output: Option<String>,
}

/// A success that only the coordinator's store knows of, because its run kept no list in the project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSuccess {
    pub task: Examinee,
    pub provenance: Provenance,
    pub run: RunId,
    pub ended_at: Time,
    /// All the params of its run.
    pub params: Arc<BTreeMap<String, String>>,
    pub inputs: Vec<Option<FileFacts>>,
    pub outputs: Vec<FileFacts>,
    pub mentions: Mentions,
}

/// The answer to [`Question::Shapes`].
pub type Shapes = Vec<Option<Shape>>;
