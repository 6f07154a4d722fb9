//! A folder of cgroup v1's freezer, which is a hierarchy apart from that of memory.
//!
//! The node has such a folder, and each step has one beneath it. A process that is frozen there cannot be killed until
//! it has been thawed.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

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
        self.children().for_each(|child| child.thaw_all());
    }

    /// Returns true if the folder is gone, with all those beneath it.
    pub fn remove_all(&self) -> bool {
        let remove =
            |path: &Path| fs::remove_dir(path).map_or_else(|it| it.kind() == ErrorKind::NotFound, |()| true);
        if remove(&self.0) {
            return true;
        }
        self.children().for_each(|child| _ = child.remove_all());
        remove(&self.0)
    }

    fn children(&self) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| Self(entry.path()))
    }
}
