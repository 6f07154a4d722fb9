//! One cgroup: its files, its processes and its removal.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use highwater_common::units::Bytes;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::folders;
use super::v1_freezer::V1Freezer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

#[derive(Debug, thiserror::Error)]
pub enum CgroupError {
    #[error("no memory cgroup is mounted")]
    NotMounted,
    #[error("the memory controller is not delegated to {}", .0.display())]
    NotDelegated(PathBuf),
    #[error("this kernel does not count kills for memory, as Linux does from 4.13")]
    NoKillCount,
    #[error("other programs share the cgroup {}", .0.display())]
    Shared(PathBuf),
    #[error("{} cannot be written: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

/// One directory of the hierarchy.
#[derive(Debug)]
pub struct Cgroup {
    pub(super) path: PathBuf,
    pub(super) version: Version,
    /// The limit as last written. `None` means no limit.
    pub(super) limit: Option<Bytes>,
    /// `memory.high` as last written, on v2.
    pub(super) high: Option<Bytes>,
    /// On v1, the folder that holds the same processes in the freezer's hierarchy. Only the node and steps have one.
    pub(super) freezer: Option<V1Freezer>,
    /// Its attempt has ended by itself and was charged almost nothing, so another attempt can use the cgroup.
    pub is_reusable: bool,
}

impl Cgroup {
    pub(super) fn at(path: PathBuf, version: Version) -> Self {
        Self { path, version, limit: None, high: None, freezer: None, is_reusable: false }
    }

    pub(super) fn child(&self, name: &str) -> Self {
        Self::at(self.path.join(name), self.version)
    }

    /// Returns a second handle on the cgroup, for another thread. It must not be used to set limits.
    pub fn view(&self) -> Self {
        Self { freezer: self.freezer.clone(), ..Self::at(self.path.clone(), self.version) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn limit(&self) -> Option<Bytes> {
        self.limit
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Returns the file through which a single-threaded process moves itself in. On v1, `tasks` avoids the lock that
    /// `cgroup.procs` takes against every fork on the machine.
    pub fn join_file(&self) -> PathBuf {
        self.file("tasks", "cgroup.procs")
    }

    /// Returns the file through which a process that joins this cgroup must also join the freezer.
    pub fn freezer_join_file(&self) -> Option<PathBuf> {
        self.freezer.as_ref().map(V1Freezer::join_file)
    }

    pub(super) fn file(&self, v1: &str, v2: &str) -> PathBuf {
        self.path.join(if self.version == Version::V1 { v1 } else { v2 })
    }

    pub(super) fn write(&self, file: &str, value: &str) -> Result<(), CgroupError> {
        let path = self.path.join(file);
        let written =
            File::options().write(true).open(&path).and_then(|mut file| file.write_all(value.as_bytes()));
        written.map_err(|cause| CgroupError::Write { path, cause })
    }

    /// Lets children have limits of their own, which on v1 they always can.
    pub(super) fn enable_children(&self) -> Result<(), CgroupError> {
        match self.version {
            Version::V1 => Ok(()),
            Version::V2 => self.write("cgroup.subtree_control", "+memory"),
        }
    }

    /// Resets the high-water mark. Returns false on v2, where it is not reset.
    pub fn reset_high_water_mark(&self) -> bool {
        self.version == Version::V1 && self.write("memory.max_usage_in_bytes", "0").is_ok()
    }

    /// Returns an eventfd that fires when the kernel is about to kill. Only v1 needs one, since it kills a single
    /// process. The eventfd also fires when an ancestor runs out of memory, so it is no evidence by itself.
    pub fn oom_alarm(&self) -> Option<EventFd> {
        if self.version == Version::V2 {
            return None;
        }
        let alarm = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?;
        let control = File::open(self.path.join("memory.oom_control")).ok()?;
        self.write("cgroup.event_control", &format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd())).ok()?;
        Some(alarm)
    }

    pub(super) fn children(&self) -> impl Iterator<Item = Self> {
        folders::children(&self.path).map(|path| Self::at(path, self.version))
    }

    pub(super) fn own_processes(&self) -> Vec<Pid> {
        let listed = fs::read_to_string(self.path.join("cgroup.procs")).unwrap_or_default();
        // A process of another pid namespace is listed as 0, which `kill` would take for our own group.
        listed
            .lines()
            .filter_map(|line| line.parse().ok())
            .filter(|pid| *pid > 0)
            .map(Pid::from_raw)
            .collect()
    }

    /// Returns true if the cgroup has neither a process nor a child. This costs less than listing them.
    pub fn is_unused(&self) -> bool {
        let is_leaf = fs::metadata(&self.path).is_ok_and(|folder| folder.nlink() == 2);
        is_leaf
            && File::open(self.join_file())
                .and_then(|mut list| list.read(&mut [0]))
                .is_ok_and(|length| length == 0)
    }

    /// Returns the processes in this cgroup, and in any cgroups that its task has made.
    pub fn processes(&self) -> Vec<Pid> {
        let mut all = self.own_processes();
        all.extend(self.children().flat_map(|child| child.processes()));
        all
    }

    /// Without `cgroup.kill` (v2, Linux 5.14) a process that is being forked is missed, so callers
    /// repeat a KILL until nothing is left.
    pub fn signal(&self, signal: Signal) {
        if signal == Signal::SIGKILL && self.version == Version::V2 && self.write("cgroup.kill", "1").is_ok()
        {
            return;
        }
        for pid in self.processes() {
            let _ = kill(pid, signal);
        }
        if let Some(freezer) = self.freezer.as_ref().filter(|_| signal == Signal::SIGKILL) {
            freezer.thaw_all();
        }
    }

    /// Returns true if the cgroup is gone. The kernel refuses to remove one that has a process or a child.
    pub fn remove_if_empty(&self) -> bool {
        let is_gone = folders::remove_if_empty(&self.path);
        if let Some(freezer) = self.freezer.as_ref().filter(|_| is_gone) {
            // If a process has left only the memory cgroup, this folder stays until the node's is removed.
            folders::remove_all(freezer.path());
        }
        is_gone
    }

    /// Returns true if the cgroup is gone, with all the cgroups beneath it.
    pub fn remove_all(&self) -> bool {
        folders::remove_all(&self.path);
        self.remove_if_empty()
    }
}
