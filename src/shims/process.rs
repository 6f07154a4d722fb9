//! The processes that a run may belong to: an engine, or `highwater shims run`.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A process on this host. Its start tells it from a later process with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// In clock ticks since the machine booted.
    pub started: u64,
}

impl Process {
    pub fn own() -> Option<Self> {
        Self::read(std::process::id()).map(|(process, _)| process)
    }

    /// Returns a live process, and the id of its parent.
    fn read(pid: u32) -> Option<(Self, u32)> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The program's name comes before these fields, and may itself hold spaces and brackets.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (state, parent, started) = (fields.first()?, fields.get(1)?, fields.get(19)?);
        (*state != "Z").then_some((Self { pid, started: started.parse().ok()? }, parent.parse().ok()?))
    }

    /// Returns the parent of this process, its parent, and so on.
    pub fn ancestors() -> impl Iterator<Item = Self> {
        let line = std::iter::successors(Self::read(std::process::id()), |(_, parent)| Self::read(*parent));
        line.skip(1).map(|(process, _)| process)
    }

    pub fn is_alive(self) -> bool {
        Self::read(self.pid).is_some_and(|(process, _)| process == self)
    }

    pub fn arguments(self) -> Vec<String> {
        let all = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&all).split_terminator('\0').map(String::from).collect()
    }

    pub fn directory(self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/cwd", self.pid)).ok()
    }

    /// Opens the terminal, pipe or file that the process has as its stderr, to add to it.
    pub fn open_stderr(self) -> Option<File> {
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let file = File::options().append(true).custom_flags(flags).open(format!("/proc/{}/fd/2", self.pid));
        file.ok().filter(|_| self.is_alive())
    }
}
