//! The state that the event loop owns.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{End, Ended, Launch};
use nix::sys::epoll::Epoll;
use nix::sys::signalfd::SignalFd;
use uuid::Uuid;

use super::finalize::TaskFiles;
use super::journal::{CleanupEntry, Journal};
use super::orphaned_shmem::OrphanedShmem;
use super::peer::Peer;
use super::running::Running;
use super::scratch::Scratch;
use super::spawn::Spawner;
use super::started::Started;
use super::verdict::Stop;
use super::workers::Workers;
use crate::cgroup::Tree;
use crate::ledger::{Ledger, StepId};
use crate::protocol::Settings;
use crate::state_dir::StateDir;

use super::{checkpoint, devices, outside_load, tmpdir};
use highwater_common::units::Bytes;

/// An attempt from its admission to its result.
#[derive(Debug)]
pub struct Accepted {
    pub launch: Arc<Launch>,
    pub at: Instant,
    /// [`Launcher::attempt_seconds`] at its admission.
    pub attempt_seconds: f64,
    pub times_out_at: Option<Instant>,
    pub checkpoints: checkpoint::Schedule,
    /// While its files are being readied, and it has no process yet.
    pub preparing: Option<Preparing>,
    /// From then until it is concluded.
    pub found: TaskFiles,
    /// Names the records of its outputs, for a launcher that has to clear up after this one.
    pub cleanup: Option<CleanupEntry>,
    /// From when it is spawned until no process of it is left.
    pub started: Option<Started>,
}

#[derive(Debug, Default)]
pub struct Preparing {
    /// Tells the worker to wait for nothing more.
    pub is_stopped: Arc<AtomicBool>,
    /// Why it was stopped, and how long the worker has to put its files back before it ends without that.
    pub stop: Option<(Stop, Instant)>,
}

pub struct Launcher {
    pub id: Uuid,
    pub state: Arc<StateDir>,
    pub lock: File,
    pub settings: Settings,
    /// `None` under the watchdog.
    pub tree: Option<Tree>,
    pub ledger: Ledger,
    pub monitor: Monitor,
    pub orphaned_shmem: OrphanedShmem,
    pub outside: outside_load::Tracker,
    pub accepted: HashMap<AttemptId, Accepted>,
    /// The steps of `accepted` that may have a process.
    pub running: HashMap<StepId, Running>,
    pub scratches: HashMap<RunId, Scratch>,
    pub unacknowledged: BTreeMap<AttemptId, End>,
    /// The number of attempts integrated over time, and the time up to which it was.
    pub attempt_seconds: (f64, Instant),
    pub spawned: u64,
    pub epoll: Epoll,
    pub signals: SignalFd,
    pub listener: UnixListener,
    pub peer: Peer,
    pub spawner: Spawner,
    pub workers: Workers,
    pub journal: Journal,
    pub devices: devices::Devices,
    pub spares: tmpdir::Spares,
    pub buffer: Vec<u8>,
    pub housekeeping_at: Instant,
    pub log_sweep_at: Instant,
    /// When to see next whether attempts have been replaced. `None` while a worker does so.
    pub fencing_check_at: Option<Instant>,
    /// When it was last seen to have an agent or an attempt.
    pub wanted_at: Instant,
    pub shutdown: Option<Shutdown>,
}

/// The launcher is ending its attempts in order to exit.
#[derive(Clone, Copy, Debug)]
pub struct Shutdown {
    /// When it stops waiting for processes that cannot die.
    pub deadline: Instant,
    /// Otherwise it waits for the agent to hang up.
    pub without_agent: bool,
}

#[derive(Debug)]
pub struct Monitor {
    /// Samples are aligned to a grid from here.
    pub origin: Instant,
    /// When to see whether a learned attempt is growing towards its cap.
    pub growth_check_at: Option<Instant>,
    /// The node's charge when the attempts were last glanced at.
    pub checked_charge: Bytes,
    /// Some attempt's charge may not show its growth.
    pub may_hide_growth: bool,
}

impl Monitor {
    pub fn new(origin: Instant) -> Self {
        Self { origin, growth_check_at: None, checked_charge: Bytes::ZERO, may_hide_growth: false }
    }
}

impl Launcher {
    pub fn ended(&self) -> Vec<Ended> {
        self.unacknowledged
            .iter()
            .map(|(attempt, end)| Ended { attempt: *attempt, end: end.clone() })
            .collect()
    }
}
