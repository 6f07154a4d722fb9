//! The state that the event loop owns.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{AttemptResult, Caller, End, Ended, Launch};
use highwater_common::units::Bytes;
use nix::sys::epoll::Epoll;
use nix::sys::signalfd::SignalFd;
use uuid::Uuid;

use super::datasets::Shelf;
use super::finalize::TaskFiles;
use super::guard::Guard;
use super::installers::Installers;
use super::journal::{CleanupEntry, Journal};
use super::log_copy::LogCopy;
use super::orphaned_shmem::OrphanedShmem;
use super::peer::Peer;
use super::provision::Held;
use super::running::Running;
use super::scratch::Scratch;
use super::spawn::Spawner;
use super::started::Started;
use super::verdict::Stop;
use super::workers::Workers;
use super::{checkpoint, devices, outside_load, tmpdir};
use crate::cgroup::Tree;
use crate::ledger::{Ledger, StepId};
use crate::protocol::Settings;
use crate::state_dir::StateDir;

/// An attempt from its admission to its result.
#[derive(Debug)]
pub struct Accepted {
    pub launch: Arc<Launch>,
    /// When the attempt was admitted, or else when its `environment` was ready.
    pub at: Instant,
    /// The value of [`Launcher::attempt_seconds`] at that time.
    pub attempt_seconds: f64,
    pub times_out_at: Option<Instant>,
    pub checkpoints: checkpoint::Schedule,
    /// Set while the attempt is paused. Its timeout and its checkpoints are then put off.
    pub paused_at: Option<Instant>,
    /// Why it is being ended, if it was woken from a pause to take a last checkpoint.
    pub suspended_while_paused: Option<Stop>,
    /// Set while a job works on its files, before its first step is spawned or after its last has ended.
    pub file_work: Option<FileWork>,
    /// Set once its outputs are being uploaded to S3. The flag cancels that.
    pub upload: Option<Arc<AtomicBool>>,
    /// The first reason for which it was stopped from outside.
    pub stop: Option<Stop>,
    /// When a stopped attempt ends without waiting for `file_work` any longer.
    pub gives_up_at: Option<Instant>,
    /// Its files, from the end of its preparation until it is finalized.
    pub files: TaskFiles,
    pub environment: Held,
    pub log_copy: Option<LogCopy>,
    /// Names the records of the attempt's outputs, for a launcher that has to clean up after this one.
    pub cleanup: Option<CleanupEntry>,
    /// Set from the attempt's start until no process of it is left.
    pub started: Option<Started>,
}

impl Accepted {
    /// Returns when the attempt's timeout is up, unless it is paused.
    pub fn timeout_due_at(&self) -> Option<Instant> {
        self.times_out_at.filter(|_| self.paused_at.is_none())
    }

    /// Returns when the attempt is next to be signalled for a checkpoint or ended after one, unless it is paused.
    pub fn checkpoint_due_at(&self) -> Option<Instant> {
        self.checkpoints.due_at(self.at).filter(|_| self.paused_at.is_none())
    }

    pub fn end_pause(&mut self, now: Instant) {
        let Some(since) = self.paused_at.take() else { return };
        self.times_out_at = self.times_out_at.and_then(|at| at.checked_add(now - since));
        self.checkpoints.signalled_at =
            Some(self.checkpoints.signalled_at.unwrap_or(self.at) + (now - since));
    }
}

#[derive(Debug)]
pub enum FileWork {
    /// Setting `is_stopped` tells the worker to wait for nothing more.
    Preparing { is_stopped: Arc<AtomicBool> },
    /// `result` is the result before the outputs have been checked.
    Finalizing { result: Box<AttemptResult> },
}

impl FileWork {
    /// How long a stopped attempt waits for the work, which may hang.
    pub fn grace(&self) -> Duration {
        match self {
            Self::Preparing { .. } => Duration::from_secs(5),
            Self::Finalizing { .. } => Duration::from_secs(10),
        }
    }
}

pub struct Launcher {
    pub id: Uuid,
    pub state: Arc<StateDir>,
    pub lock: File,
    pub settings: Settings,
    /// A copy of [`Settings::inherited`] that jobs can share.
    pub default_caller: Arc<Caller>,
    /// It is `None` under the watchdog.
    pub tree: Option<Tree>,
    /// It is `None` under the watchdog, which never pauses an attempt.
    pub guard: Option<Guard>,
    pub ledger: Ledger,
    pub monitor: Monitor,
    pub orphaned_shmem: OrphanedShmem,
    pub outside: outside_load::Tracker,
    pub accepted: HashMap<AttemptId, Accepted>,
    /// The steps of `accepted` that may have a process.
    pub running: HashMap<StepId, Running>,
    pub scratches: HashMap<RunId, Scratch>,
    pub datasets: Shelf,
    pub unacknowledged: BTreeMap<AttemptId, End>,
    /// The number of attempts integrated over time, and the time up to which that was done.
    pub attempt_seconds: (f64, Instant),
    pub spawned: u64,
    pub epoll: Epoll,
    pub signals: SignalFd,
    pub listener: UnixListener,
    pub peer: Peer,
    pub spawner: Arc<Spawner>,
    pub installers: Arc<Installers>,
    pub workers: Workers,
    pub journal: Journal,
    pub devices: devices::Devices,
    pub spares: Arc<tmpdir::Spares>,
    pub buffer: Vec<u8>,
    pub housekeeping_at: Instant,
    pub log_sweep_at: Instant,
    /// When to check next whether a later attempt has asked one of these to end.
    pub fencing_check_at: Instant,
    pub folders_in_fencing_check: HashSet<PathBuf>,
    /// When the launcher last had an agent or an attempt.
    pub wanted_at: Instant,
    pub shutdown: Option<Shutdown>,
}

/// The launcher is ending its attempts in order to exit.
#[derive(Clone, Copy, Debug)]
pub struct Shutdown {
    /// When the launcher stops waiting for processes that cannot die.
    pub deadline: Instant,
    /// If this is false, the launcher also waits for the agent to hang up.
    pub without_agent: bool,
}

#[derive(Debug)]
pub struct Monitor {
    /// Samples are aligned to a grid that starts at this time.
    pub origin: Instant,
    /// When to see whether a learned attempt is growing towards its cap.
    pub growth_check_at: Option<Instant>,
    /// When to look for memory for the attempts that are paused.
    pub pause_check_at: Option<Instant>,
    /// The node's charge at the last growth check.
    pub checked_charge: Bytes,
    /// An attempt has been sampled since the last growth check, so the node's charge alone may not show growth.
    pub may_hide_growth: bool,
}

impl Monitor {
    pub fn new(origin: Instant) -> Self {
        Self {
            origin,
            growth_check_at: None,
            pause_check_at: None,
            checked_charge: Bytes::ZERO,
            may_hide_growth: false,
        }
    }
}

impl Launcher {
    pub fn caller_of(&self, launch: &Launch) -> Arc<Caller> {
        launch.caller.as_ref().unwrap_or(&self.default_caller).clone()
    }

    pub fn ended(&self) -> Vec<Ended> {
        self.unacknowledged
            .iter()
            .map(|(attempt, end)| Ended { attempt: *attempt, end: end.clone() })
            .collect()
    }
}
