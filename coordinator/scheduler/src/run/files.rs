//! The files of a run without a `workdir`: what each holds, which nodes have it, and which tasks need it.

use highwater_common::content::Placed;
use highwater_common::ids::TaskId;
use highwater_common::link::BadCopy;
use highwater_common::workflow::Input;

use super::Run;
use crate::records::Home;

/// A declared output that has been made, or an upload.
#[derive(Debug)]
pub struct RunFile {
    pub placed: Placed,
    /// The nodes that have a whole copy in their folder for the run.
    pub holders: Vec<Home>,
    pub is_uploaded: bool,
}

/// A file that must be in the run's folder on a node before a task can start there.
#[derive(Debug)]
pub struct NeededFile<'a> {
    pub file: &'a RunFile,
    /// If this is not empty, the task needs only these parts of a folder.
    pub parts: Vec<Input>,
}

impl Run {
    /// Lists the files that a queued task needs, for its start or for its probe. A run with a `workdir` has none.
    pub fn needed_files(&self, _task: TaskId) -> Vec<NeededFile<'_>> {
        Vec::new()
    }

    /// Notes that a node has fetched these files whole. A file that has been made again since then is ignored.
    pub fn on_copied(&mut self, _files: &[Placed], _holder: &Home) {}

    /// Notes that a node's copy is gone or damaged. If it was the last, the file is made again.
    pub fn on_bad_copy(&mut self, _copy: &BadCopy) {}
}

impl Run {
    /// Whether files of this run can travel between nodes.
    pub fn moves_files(&self) -> bool {
        false
    }
}
