//! A folder of cgroup v1's freezer, which is a hierarchy apart from that of memory.
//!
//! The node has such a folder, and each step has one beneath it. A process that is frozen there cannot be killed until
//! it has been thawed.

use std::fs;
use std::path::{Path, PathBuf};

use super::folders;

const STATE: &str = "freezer.state";

#[derive(Clone, Debug)]
pub struct V1Freezer(PathBuf);

impl V1Freezer {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Returns `None` if the folder cannot be made.
    pub fn create(self) -> Option<Self> {
        fs::create_dir_all(&self.0).ok().map(|()| self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// While nothing on the machine is frozen, each freeze first has the kernel patch its own code. That can take
    /// longer than a guard band lasts, so an empty folder is kept frozen.
    pub fn keep_ready(&self) {
        if let Some(empty) = self.child("empty").create() {
            empty.freeze();
        }
    }

    pub fn join_file(&self) -> PathBuf {
        self.0.join("tasks")
    }

    /// Returns false if the kernel has refused.
    pub fn freeze(&self) -> bool {
        fs::write(self.0.join(STATE), "FROZEN").is_ok()
    }

    pub fn thaw(&self) {
        _ = fs::write(self.0.join(STATE), "THAWED");
    }

    /// Returns true once every process has come to a stop.
    pub fn is_frozen(&self) -> bool {
        fs::read_to_string(self.0.join(STATE)).is_ok_and(|state| state.trim() == "FROZEN")
    }

    /// Also thaws the folders beneath, such as those of a run inside a task.
    pub fn thaw_all(&self) {
        self.thaw();
        folders::children(&self.0).for_each(|child| Self(child).thaw_all());
    }
}
