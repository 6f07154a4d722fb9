//! Finding the server of a state directory, and starting one if there is none.

mod jobs;
pub mod server;

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Args;
use highwater_agent::gpus;
use highwater_common::VERSION;
use highwater_coordinator::{ADMIN_TOKEN_FILE, Coordinator};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::remote::{Remote, Trust};
use crate::{daemon, settings};

pub const SERVER_COMMAND: &str = "local-server";
const NOTE_FILE: &str = "server.json";
const LOG_FILE: &str = "server.log";
const LONGEST_LOG: u64 = 1 << 20;
/// How long a server that will not do gets to fall idle and leave.
const LEAVING_PATIENCE: Duration = Duration::from_secs(5);

/// Where a state directory's coordinator listens. It holds a lock on the file for as long as that is true,
/// so a client never sends its token to a port that has passed to someone else.
#[derive(Serialize, Deserialize)]
pub struct Note {
    url: String,
    pid: u32,
    version: String,
    /// It is a local server, with an agent of its own, and not a cluster's coordinator.
    local: bool,
    /// The GPUs that its variables let it use.
    #[serde(default)]
    gpus: Option<String>,
    /// The Slurm job that it is part of, and ends with.
    #[serde(default)]
    job: Option<String>,
}

impl Note {
    pub fn of(coordinator: &Coordinator, local: bool) -> Self {
        let mut address = coordinator.address();
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        Self {
            url: format!("{}://{address}", coordinator.scheme()),
            pid: std::process::id(),
            version: VERSION.into(),
            local,
            gpus: gpus::visible(),
            job: jobs::current(),
        }
    }

    /// `None` if no coordinator is using the state directory.
    fn read(state_dir: &Path) -> Option<Self> {
        let file = File::open(state_dir.join(NOTE_FILE)).ok()?;
        let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        is_held.then(|| serde_json::from_reader(io::BufReader::new(file)).ok())?
    }
}

/// A published [`Note`], which is withdrawn when this is dropped.
pub struct Announcement {
    path: PathBuf,
    file: File,
}

impl Announcement {
    pub fn publish(state_dir: &Path, note: &Note) -> Result<Self, Failure> {
        let (path, draft) = (state_dir.join(NOTE_FILE), state_dir.join("server.json.new"));
        let write = || {
            let mut file = File::create(&draft)?;
            file.lock()?;
            file.write_all(&serde_json::to_vec(note)?)?;
            std::fs::rename(&draft, &path).map(|()| file)
        };
        let file = write().map_err(|error: io::Error| {
            Failure::Internal(format!("cannot write {}: {error}", path.display()))
        })?;
        Ok(Self { path, file })
    }

    /// Whether the state directory has been removed.
    pub fn has_vanished(&self) -> bool {
        self.file.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::nlink(&file) == 0)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if !self.has_vanished() {
            _ = std::fs::remove_file(&self.path);
        }
    }
}

/// What a command wants of a local server.
#[derive(Clone, Copy, Default)]
pub struct Purpose {
    pub starts_tasks: bool,
    /// A server that it starts should outlive the user's login.
    pub detached: bool,
    pub uses_gpus: bool,
}

pub struct LocalServer {
    state_dir: PathBuf,
    purpose: Purpose,
}

fn default_state_dir() -> Result<PathBuf, Failure> {
    let all = settings::user_directory("XDG_STATE_HOME", ".local/state")
        .ok_or_else(|| Failure::bad_input("there is no home directory. Give --state-dir"))?;
    // Hosts may share a home directory, and each needs its own server.
    let of_host = all.join(daemon::host_name());
    let Some(job) = jobs::current() else { return Ok(of_host) };
    jobs::state_dir(&of_host, &job).map_err(|error| {
        Failure::Unreachable(format!("cannot make a state directory in {}: {error}", all.display()))
    })
}

impl LocalServer {
    pub fn new(state_dir: Option<&Path>, purpose: Purpose) -> Result<Self, Failure> {
        let state_dir = state_dir.map_or_else(default_state_dir, |given| Ok(given.into()))?;
        Ok(Self { state_dir: std::path::absolute(state_dir).map_err(Failure::bad_input)?, purpose })
    }

    pub fn runs_tasks(&self) -> bool {
        self.note().is_none_or(|note| note.local)
    }

    pub fn find_or_start(&self) -> Result<Remote, Failure> {
        let began = Instant::now();
        let note = loop {
            match self.note().map_or_else(|| self.start(), Ok)? {
                note if !note.local || self.objection(&note).is_none() => break note,
                note if began.elapsed() > LEAVING_PATIENCE => {
                    let (pid, objection) = (note.pid, self.objection(&note).unwrap_or_default());
                    return Err(Failure::Unreachable(format!(
                        "a local server (process {pid}) is still at work, and {objection}. It leaves when its runs have ended"
                    )));
                }
                _ => std::thread::sleep(Duration::from_millis(100)),
            }
        };
        Remote::new(&note.url, &self.state_dir.join(ADMIN_TOKEN_FILE), &Trust::default())
    }

    fn objection(&self, note: &Note) -> Option<String> {
        if note.version != VERSION {
            return Some(format!("has version {}, where this is {VERSION}", note.version));
        }
        if self.purpose.starts_tasks && note.job != jobs::current() {
            let place = note.job.as_ref().map_or("outside Slurm".into(), |job| format!("in Slurm job {job}"));
            return Some(format!("runs its tasks {place}, so this command needs another --state-dir"));
        }
        let own = gpus::visible().filter(|own| self.purpose.uses_gpus && note.gpus.as_ref() != Some(own))?;
        let others = note.gpus.as_deref().unwrap_or("unset");
        Some(format!("has the visible GPUs {others}, where this shell has {own}"))
    }

    fn note(&self) -> Option<Note> {
        Note::read(&self.state_dir)
    }

    fn start(&self) -> Result<Note, Failure> {
        let cannot = |error: io::Error| {
            Failure::Unreachable(format!(
                "cannot start a local server in {}: {error}",
                self.state_dir.display()
            ))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.state_dir).map_err(cannot)?;
        // Of many clients that come at once, one starts the server and the others find it.
        let turn = File::create(self.state_dir.join("start.lock")).map_err(cannot)?;
        turn.lock().map_err(cannot)?;
        if let Some(note) = self.note() {
            return Ok(note);
        }
        settings::check_variables(server::Arguments::augment_args(clap::Command::new(SERVER_COMMAND)))?;
        let complaint = self.spawn().map_err(cannot)?;
        self.note().ok_or_else(|| match complaint.trim() {
            "" => cannot(io::Error::other(format!("it ended at once. See {LOG_FILE} there"))),
            complaint => cannot(io::Error::other(complaint)),
        })
    }

    /// Returns when the server has closed its stdout: silently if it is ready, or after saying why it is not.
    fn spawn(&self) -> io::Result<String> {
        let log = File::options().create(true).append(true).open(self.state_dir.join(LOG_FILE))?;
        if log.metadata()?.len() > LONGEST_LOG {
            log.set_len(0)?;
        }
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg(SERVER_COMMAND)
            .arg("--state-dir")
            .arg(&self.state_dir)
            .args(self.purpose.detached.then_some("--outlive-logout"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        // SAFETY: setsid is async-signal-safe, and the closure touches no memory.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        let (mut server, mut complaint) = (command.spawn()?, String::new());
        server.stdout.take().map_or(Ok(0), |mut stdout| stdout.read_to_string(&mut complaint))?;
        Ok(complaint)
    }
}

/// The descriptors above stderr that this process was started with.
pub fn inherited_descriptors() -> Vec<std::os::fd::OwnedFd> {
    let names =
        std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let numbers: Vec<i32> =
        names.filter_map(|name| name.to_str()?.parse().ok()).filter(|number| *number > 2).collect();
    // SAFETY: F_GETFD only reads a flag, and fails on a number that is not open.
    let is_inherited = |number: &i32| unsafe { libc::fcntl(*number, libc::F_GETFD) } == 0;
    // SAFETY: all that this program opens is close-on-exec, so nothing else owns a descriptor that is not,
    // and each command calls this once at most.
    numbers
        .into_iter()
        .filter(is_inherited)
        .map(|number| unsafe { std::os::fd::FromRawFd::from_raw_fd(number) })
        .collect()
}
