//! What the list keeps of one success. The types are stored field by field, so a change to them needs a new version
//! of the format.
//!
//! A *project path* is normalised, and starts from the run directory. It is absolute only if the workflow spells it
//! so and it lies outside that directory.

use std::sync::Arc;
use std::time::Duration;

use highwater_common::ids::RunId;
use highwater_common::link::{Recipe, ResultId, Shape};
use highwater_common::units::Bytes;
use serde::{Deserialize, Serialize};

/// One success of a task. The fields that serde skips are stored apart from the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Success {
    #[serde(skip)]
    pub task: String,
    pub run: RunId,
    pub result: ResultId,
    /// The sum of the results of the task's parents.
    pub upstream: ResultId,
    pub recipe: Recipe,
    /// When the task ended, in nanoseconds since the Unix epoch by its node's clock.
    pub ended_ns: i64,
    /// The params that the command or its scripts mention, with their values. A credential has a digest instead.
    pub params: Vec<(String, String)>,
    /// The caller's variables that the command or its scripts mention, each with a digest of its value.
    pub caller_variables: Vec<(String, u64)>,
    /// The declared inputs in order, as they were at the start.
    #[serde(skip)]
    pub inputs: Vec<Arc<Tracked>>,
    /// The indexes of the inputs that are scripts, or may be.
    pub script_inputs: Vec<usize>,
    /// The scripts, data, image and environment files that the task used without declaring them.
    #[serde(skip)]
    pub named: Arc<[Tracked]>,
    /// The declared outputs in order.
    pub outputs: Vec<Tracked>,
    /// For a member of a `split` or a `tune`: the group's name, and how the group was expanded.
    pub group: Option<(String, Shape)>,
    #[serde(skip)]
    pub story: Story,
}

impl Success {
    /// Returns the total size of the inputs, or `None` if the task had none.
    pub fn input_size(&self) -> Option<Bytes> {
        (!self.inputs.is_empty()).then(|| self.inputs.iter().map(|input| input.size()).sum())
    }
}

/// The facts of a success that are kept only to be shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Story {
    pub workflow: String,
    #[serde(skip)]
    pub command: String,
    /// The project path of the task's working directory. It is empty for the run directory itself.
    pub workdir: String,
    /// The variables that the workflow gave the task, without its params and secrets.
    pub variables: Vec<(String, String)>,
    /// The container's image or root folder, as the workflow names it.
    pub container: Option<String>,
    /// The software environment: `conda` or `venv` with its file, and `module` with the name of each module.
    pub software: Vec<(String, String)>,
    /// True if `highwater adopt` took the outputs as they were. The task then has no node, duration or cost.
    pub is_adopted: bool,
    pub node: Option<String>,
    /// In nanoseconds since the Unix epoch.
    pub started_ns: Option<i64>,
    pub duration: Option<Duration>,
    pub cpu_time: Option<Duration>,
    pub peak_bytes: Option<u64>,
}

/// A file, a folder or a glob that a task read or made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tracked {
    /// The path or pattern as the task spells it. An absolute path into the project is given as a project path.
    pub name: String,
    pub role: Role,
    /// The file itself, or each file that the folder held or the glob matched, sorted by path. The list is empty if
    /// there was nothing.
    pub files: Vec<FileState>,
}

impl Tracked {
    /// Returns the project path, if this is an output.
    pub fn output_path(&self) -> Option<&str> {
        match &self.role {
            Role::Output { path, .. } => Some(path),
            _ => None,
        }
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self.role, Role::Output { is_temporary: true, .. })
    }

    /// Returns the file with this project path.
    pub fn file(&self, path: &str) -> Option<&FileState> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|at| &self.files[at])
    }

    pub fn size(&self) -> Bytes {
        Bytes(self.files.iter().map(|file| file.size).sum())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Input,
    /// `path` is the output's project path. A temporary output is removed after use.
    Output {
        path: String,
        is_temporary: bool,
    },
    /// A script, or another program that is not the system's.
    Script,
    /// Data that the command names.
    Data,
    /// A container's image.
    Image,
    /// A file that defines the software environment.
    Environment,
}

/// One file as a task found it or left it. Links are followed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState {
    /// The project path. An empty folder is listed too, with a slash at its end and no other facts.
    pub path: String,
    pub size: u64,
    /// For an object in S3, this is a digest of its ETag.
    pub modified_ns: i64,
    /// The time of the inode's last change.
    pub changed_ns: i64,
    pub inode: u64,
    /// The XXH3 hash of the content, or `None` if the file was too large or could not be read.
    pub content: Option<u64>,
    /// If a link leads to the file: digests of its real path, as an absolute path and from the run directory.
    pub target: Option<[u64; 2]>,
}

impl FileState {
    pub fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }
}
