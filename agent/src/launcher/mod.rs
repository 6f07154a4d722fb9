//! The launcher: a small process that owns all that is tied to a live attempt.
//!
//! One thread waits on epoll and does everything but the file chores that might hang.

mod checkpoint;
mod concluding;
mod devices;
mod environment;
mod event_loop;
mod forewarning;
mod handing_over;
mod kernel;
mod lifecycle;
mod meter;
mod monitor;
mod outside;
mod own_process;
mod pace;
mod peer;
mod preparing;
mod reap;
mod residue;
mod running;
mod scratch;
mod spawn;
mod started;
mod starting;
mod steps;
mod stragglers;
mod tmpdir;
mod trail;
mod verdict;
mod watchdog;
mod workers;
mod writes;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{End, Ended, Launch};
use nix::sys::epoll::{Epoll, EpollCreateFlags};
use nix::sys::signalfd::SignalFd;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::concluding::Found;
use self::monitor::Monitor;
use self::own_process::OwnProcess;
use self::peer::Peer;
use self::residue::Residue;
use self::running::Running;
use self::scratch::Scratch;
use self::spawn::Spawner;
use self::started::Started;
use self::trail::{Footprint, Trail};
use self::verdict::Stop;
use self::workers::Workers;
use crate::cgroup::{CgroupError, Location, Tree, Version};
use crate::ledger::{Ledger, StepId};
use crate::proc;
use crate::protocol::{Greeting, Settings};
use crate::state_dir::{StateDir, StateDirError};

const LOCK: &str = "launcher.lock";
const HANDOVER: &str = "handover.json";

#[derive(Debug, thiserror::Error)]
enum LauncherError {
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    #[error("it is started by an agent, and not by hand: {0}")]
    NoAgent(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    System(#[from] nix::Error),
}

/// What a launcher that exits with nothing running leaves to the next.
#[derive(Debug, Serialize, Deserialize)]
struct Handover {
    launcher: Uuid,
    ended: Vec<Ended>,
}

/// An attempt from its admission to its result.
#[derive(Debug)]
struct Accepted {
    launch: Arc<Launch>,
    at: Instant,
    /// [`Launcher::attempt_seconds`] at its admission.
    attempt_seconds: f64,
    times_out_at: Option<Instant>,
    checkpoints: checkpoint::Timetable,
    /// While its files are being readied, and it has no process yet.
    preparing: Option<Preparing>,
    /// From then until it is concluded.
    found: Found,
    /// Names the records of its outputs, for a launcher that has to clear up after this one.
    footprint: Option<Footprint>,
    /// From when it is spawned until no process of it is left.
    started: Option<Started>,
}

#[derive(Debug, Default)]
struct Preparing {
    /// Tells the worker to wait for nothing more.
    is_stopped: Arc<AtomicBool>,
    /// Why it was stopped, and how long the worker has to put its files back before it ends without that.
    stop: Option<(Stop, Instant)>,
}

struct Launcher {
    id: Uuid,
    state: Arc<StateDir>,
    lock: File,
    settings: Settings,
    /// `None` under the watchdog.
    tree: Option<Tree>,
    ledger: Ledger,
    monitor: Monitor,
    residue: Residue,
    outside: outside::Watch,
    accepted: HashMap<AttemptId, Accepted>,
    /// The steps of `accepted` that may have a process.
    running: HashMap<StepId, Running>,
    scratches: HashMap<RunId, Scratch>,
    unacknowledged: BTreeMap<AttemptId, End>,
    /// The number of attempts integrated over time, and the time up to which it was.
    attempt_seconds: (f64, Instant),
    spawned: u64,
    epoll: Epoll,
    signals: SignalFd,
    listener: UnixListener,
    peer: Peer,
    spawner: Spawner,
    workers: Workers,
    trail: Trail,
    devices: devices::Devices,
    spares: tmpdir::Spares,
    buffer: Vec<u8>,
    housekeeping_at: Instant,
    log_sweep_at: Instant,
    /// When to see next whether attempts have been replaced. `None` while a worker does so.
    successor_look_at: Option<Instant>,
    /// When it was last seen to have an agent or an attempt.
    wanted_at: Instant,
    departure: Option<Departure>,
}

/// The launcher is ending its attempts in order to exit.
#[derive(Clone, Copy, Debug)]
struct Departure {
    /// When it stops waiting for processes that cannot die.
    deadline: Instant,
    /// Otherwise it waits for the agent to hang up.
    without_agent: bool,
}

/// The launcher's whole life. Call it first thing in `main`, while the process has one thread.
pub fn launcher_main(argument: &OsStr) -> ExitCode {
    match serve(Path::new(argument)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "the launcher cannot go on: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve(state_dir: &Path) -> Result<(), LauncherError> {
    let OwnProcess { agent, signals, inheritance } = OwnProcess::set_up()?;
    let mut peer = Peer::new(agent).map_err(LauncherError::NoAgent)?;
    let Some(settings) = peer.await_hello()? else { return Ok(()) };
    let state = StateDir::open(state_dir)?;
    let lock = state.lock(LOCK)?;
    let tree = match settings.use_cgroup.then(|| create_tree(&settings)).transpose() {
        Ok(tree) => tree,
        Err((error, version)) => {
            peer.send(&Greeting::NoCgroup {
                reason: error.to_string(),
                unified: version == Some(Version::V2),
            });
            peer.flush();
            return Ok(());
        }
    };
    let trail = Trail::take_over(&state)?;
    let _ = fs::remove_file(state.socket());
    let listener = UnixListener::bind(state.socket())?;
    listener.set_nonblocking(true)?;

    let handover = match state.load(HANDOVER)? {
        // It goes before any attempt starts: after a crash, the next launcher must have a new id.
        Some(handover) => state.remove(HANDOVER).map(|()| handover)?,
        None => Handover { launcher: Uuid::new_v4(), ended: Vec::new() },
    };
    let now = Instant::now();
    let mut launcher = Launcher {
        id: handover.launcher,
        state: Arc::new(state),
        lock,
        tree,
        ledger: Ledger::new(settings.memory),
        settings,
        monitor: Monitor::new(now),
        residue: Residue::default(),
        outside: outside::Watch::new(),
        accepted: HashMap::new(),
        running: HashMap::new(),
        scratches: HashMap::new(),
        unacknowledged: handover.ended.into_iter().map(|ended| (ended.attempt, ended.end)).collect(),
        attempt_seconds: (0.0, now),
        spawned: 0,
        epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        signals,
        listener,
        peer,
        spawner: Spawner::new(inheritance)?,
        workers: Workers::new()?,
        trail,
        devices: devices::Devices::default(),
        spares: tmpdir::Spares::default(),
        buffer: vec![0; 64 << 10],
        housekeeping_at: now,
        log_sweep_at: now + event_loop::HOUSEKEEPING_IDLE,
        successor_look_at: Some(now),
        wanted_at: now,
        departure: None,
    };
    launcher.run()?;
    launcher.exit();
    Ok(())
}

fn create_tree(settings: &Settings) -> Result<Tree, (CgroupError, Option<Version>)> {
    let (memberships, mounts) = proc::own_cgroups();
    let own = Location::find("memory", &memberships, &mounts).ok_or((CgroupError::NotMounted, None))?;
    Tree::create(&own, settings.agent, settings.memory).map_err(|error| (error, Some(own.version)))
}

impl Launcher {
    fn ended(&self) -> Vec<Ended> {
        self.unacknowledged
            .iter()
            .map(|(attempt, end)| Ended { attempt: *attempt, end: end.clone() })
            .collect()
    }

    /// The agent's connection closes last, which tells it that all is cleared up.
    fn exit(mut self) {
        self.spares.clear();
        if let Some(tree) = self.tree.take() {
            tree.remove();
        }
        self.scratches.values().for_each(Scratch::remove_folder);
        if self.has_lost_state_dir() {
            return;
        }
        let _ = fs::remove_file(self.state.socket());
        if self.accepted.is_empty() {
            self.trail.clear();
        }
    }

    /// Writes down what the next launcher needs. Returns false if the disk takes nothing and this one must stay
    /// instead, since tasks whose results it has would otherwise run again.
    fn hand_over(&mut self) -> bool {
        // After an orderly departure the coordinator has nothing on its way here that the id would vouch for.
        if self.has_lost_state_dir() || (self.departure.is_some() && self.unacknowledged.is_empty()) {
            return true;
        }
        let Err(error) = self.state.save(HANDOVER, &Handover { launcher: self.id, ended: self.ended() })
        else {
            return true;
        };
        if self.departure.is_some_and(|departure| departure.without_agent) {
            let _ = writeln!(io::stderr(), "the launcher leaves nothing to the next: {error}");
            return true;
        }
        // Its id is worth a limited wait, and its results any wait.
        if !self.unacknowledged.is_empty() {
            self.wanted_at = Instant::now();
        }
        false
    }

    fn has_lost_state_dir(&self) -> bool {
        match (fs::metadata(self.state.path().join(LOCK)), self.lock.metadata()) {
            (Ok(named), Ok(held)) => named.ino() != held.ino(),
            (Err(error), _) => error.kind() == io::ErrorKind::NotFound,
            (Ok(_), Err(_)) => false,
        }
    }
}
