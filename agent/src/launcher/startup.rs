//! Sets the launcher up: greets the agent, makes the cgroups and cleans up after the previous launcher.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use nix::sys::epoll::{Epoll, EpollCreateFlags};
use uuid::Uuid;

use super::datasets::Shelf;
use super::exit::{CGROUP_NOTE, HANDOVER, Handover, LOCK};
use super::guard::Guard;
use super::installers::Installers;
use super::journal::Journal;
use super::orphaned_shmem::OrphanedShmem;
use super::own_process::OwnProcess;
use super::peer::Peer;
use super::spawn::Spawner;
use super::state::{Launcher, Monitor};
use super::workers::{Done, Workers};
use super::{devices, event_loop, outside_load};
use crate::cgroup::{CgroupError, Location, Tree, Version};
use crate::ledger::Ledger;
use crate::proc;
use crate::protocol::{Greeting, Settings};
use crate::state_dir::{StateDir, StateDirError};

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

/// Runs the launcher. Call it first thing in `main`, while the process has one thread.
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
    let OwnProcess { agent, signals, traits } = OwnProcess::set_up()?;
    let mut peer = Peer::new(agent).map_err(LauncherError::NoAgent)?;
    let Some(settings) = peer.await_hello()? else { return Ok(()) };
    let state = StateDir::open(state_dir)?;
    let lock = state.lock(LOCK)?;
    let cgroup_note = state.path().join(CGROUP_NOTE);
    if let Ok(earlier) = fs::read(&cgroup_note) {
        Tree::sweep_earlier(&earlier, settings.agent);
    }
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
    if let Some(tree) = &tree {
        // A full disk must not keep the node from starting.
        _ = fs::write(cgroup_note, tree.places());
    }
    let journal = Journal::take_over(&state)?;
    let datasets = Shelf::take_over(&state);
    let _ = fs::remove_file(state.socket());
    let listener = UnixListener::bind(state.socket())?;
    listener.set_nonblocking(true)?;

    let handover = match state.load(HANDOVER)? {
        // The file is removed before any attempt starts, because after a crash the next launcher must have a new id.
        Some(handover) => state.remove(HANDOVER).map(|()| handover)?,
        None => Handover { launcher: Uuid::new_v4(), ended: Vec::new() },
    };
    let now = Instant::now();
    let spawner = Arc::new(Spawner::new(traits));
    let workers = Workers::new()?;
    let reporter = workers.reporter();
    let start_guard = || Guard::start(move |alert| reporter.report(Done::Alert(alert)));
    let guard = tree.is_some().then(start_guard).transpose()?;
    let ledger =
        if guard.is_some() { Ledger::pausing(settings.memory) } else { Ledger::new(settings.memory) };
    let launcher = Launcher {
        id: handover.launcher,
        state: Arc::new(state),
        lock,
        tree,
        guard,
        ledger,
        default_caller: Arc::new(settings.inherited.clone()),
        settings,
        monitor: Monitor::new(now),
        orphaned_shmem: OrphanedShmem::default(),
        outside: outside_load::Tracker::new(),
        accepted: HashMap::new(),
        running: HashMap::new(),
        scratches: HashMap::new(),
        datasets,
        unacknowledged: handover.ended.into_iter().map(|ended| (ended.attempt, ended.end)).collect(),
        attempt_seconds: (0.0, now),
        spawned: 0,
        epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        signals,
        listener,
        peer,
        installers: Arc::new(Installers::new(spawner.clone())),
        spawner,
        workers,
        journal,
        devices: devices::Devices::default(),
        spares: Arc::default(),
        buffer: vec![0; 64 << 10],
        housekeeping_at: now,
        log_sweep_at: now + event_loop::HOUSEKEEPING_IDLE,
        fencing_check_at: now,
        folders_in_fencing_check: HashSet::new(),
        wanted_at: now,
        shutdown: None,
    };
    event_loop::run(launcher)?.exit();
    Ok(())
}

fn create_tree(settings: &Settings) -> Result<Tree, (CgroupError, Option<Version>)> {
    let (memberships, mounts) = proc::own_cgroups();
    let own = Location::find("memory", &memberships, &mounts).ok_or((CgroupError::NotMounted, None))?;
    let freezer = Location::find("freezer", &memberships, &mounts);
    Tree::create(&own, freezer.as_ref(), settings.agent, settings.memory)
        .map_err(|error| (error, Some(own.version)))
}
