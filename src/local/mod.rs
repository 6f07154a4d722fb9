//! Finds the server of a state directory, and starts one if there is none.

mod announcement;
mod enclosing_task;
mod job_directories;
pub mod server;
mod task_server;

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Args;
use highwater_agent::gpus;
use highwater_common::VERSION;
use highwater_coordinator::ADMIN_TOKEN_FILE;

pub use self::announcement::{Announcement, ServerInfo};
pub use self::enclosing_task::EnclosingTask;
use self::task_server::TaskServer;
use crate::daemon::LOCAL_SERVER;
use crate::daemon::allocation::current_job_id;
use crate::failure::Failure;
use crate::remote::{Remote, Trust};
use crate::{daemon, settings};

const LOG_FILE: &str = "server.log";
const MAX_LOG_BYTES: u64 = 1 << 20;
/// How long a client waits for an unsuitable server to fall idle and exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A workflow that runs itself would otherwise start servers until the memory ran out.
const MOST_NESTED_RUNS: usize = 16;

/// What a command needs from a local server.
#[derive(Clone, Copy, Default)]
pub struct Purpose {
    pub starts_tasks: bool,
    /// Whether a server that the command starts should outlive the user's login.
    pub detached: bool,
    pub uses_gpus: bool,
}

pub struct LocalServer {
    state_dir: PathBuf,
    purpose: Purpose,
    /// Set if the server belongs to this command alone.
    in_task: Option<TaskServer>,
}

fn default_state_dir() -> Result<PathBuf, Failure> {
    let all = settings::user_directory("XDG_STATE_HOME", ".local/state")
        .ok_or_else(|| Failure::bad_input("there is no home directory. Give --state-dir"))?;
    // Hosts may share a home directory, and each needs its own server.
    let of_host = all.join(daemon::host_name());
    let Some(job) = current_job_id() else { return Ok(of_host) };
    job_directories::state_dir(&of_host, &job).map_err(|error| {
        Failure::Unreachable(format!("cannot make a state directory in {}: {error}", all.display()))
    })
}

impl LocalServer {
    pub fn new(state_dir: Option<&Path>, purpose: Purpose) -> Result<Self, Failure> {
        let state_dir = state_dir.map_or_else(default_state_dir, |given| Ok(given.into()))?;
        Ok(Self {
            state_dir: std::path::absolute(state_dir).map_err(Failure::bad_input)?,
            purpose,
            in_task: None,
        })
    }

    /// Returns a server that is part of the task, and that lasts until this value is dropped.
    pub fn in_task(
        state_dir: Option<&Path>,
        purpose: Purpose,
        task: &EnclosingTask,
    ) -> Result<Self, Failure> {
        if task.runs.len() >= MOST_NESTED_RUNS {
            return Err(Failure::BadInput(format!(
                "runs may be nested {MOST_NESTED_RUNS} deep, and this one would be deeper. See whether a workflow \
                 runs itself"
            )));
        }
        let usual = Self::new(state_dir, purpose).ok().map(|usual| usual.state_dir);
        let server = TaskServer::claim(usual.as_deref(), task).map_err(|error| {
            Failure::Unreachable(format!("cannot make a state directory for a run inside a task: {error}"))
        })?;
        Ok(Self { state_dir: server.state_dir.clone(), purpose, in_task: Some(server) })
    }

    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    pub fn enclosing_task(&self) -> Option<&EnclosingTask> {
        self.in_task.as_ref().map(|server| &server.task)
    }

    /// Whether an earlier command of the enclosing task has used this server's state directory.
    pub fn has_served_task(&self) -> bool {
        self.in_task.as_ref().is_some_and(|server| server.is_reused)
    }

    pub fn runs_tasks(&self) -> bool {
        self.info().is_none_or(|info| info.local)
    }

    pub fn find_or_start(&self) -> Result<Remote, Failure> {
        let began = Instant::now();
        let info = loop {
            let info = match self.info() {
                Some(info) => info,
                None => self.start()?,
            };
            let Some(mismatch) = self.mismatch(&info).filter(|_| info.local) else { break info };
            if began.elapsed() > EXIT_TIMEOUT {
                let pid = info.pid;
                return Err(Failure::Unreachable(format!(
                    "a local server (process {pid}) is still at work, and {mismatch}. It leaves when its runs have ended \
                     and it has no dataset"
                )));
            }
            std::thread::sleep(Duration::from_millis(100));
        };
        Remote::new(&info.url, &self.state_dir.join(ADMIN_TOKEN_FILE), &Trust::default())
    }

    /// Returns why the command cannot use this server, if it cannot.
    fn mismatch(&self, info: &ServerInfo) -> Option<String> {
        if info.version != VERSION {
            return Some(format!("has version {}, where this is {VERSION}", info.version));
        }
        if self.purpose.starts_tasks && info.job != current_job_id() {
            let place = info.job.as_ref().map_or("outside Slurm".into(), |job| format!("in Slurm job {job}"));
            return Some(format!("runs its tasks {place}, so this command needs another --state-dir"));
        }
        let own = gpus::visible().filter(|own| self.purpose.uses_gpus && info.gpus.as_ref() != Some(own))?;
        let others = info.gpus.as_deref().unwrap_or("unset");
        Some(format!("has the visible GPUs {others}, where this shell has {own}"))
    }

    fn info(&self) -> Option<ServerInfo> {
        ServerInfo::read(&self.state_dir)
    }

    fn start(&self) -> Result<ServerInfo, Failure> {
        let cannot = |error: io::Error| {
            Failure::Unreachable(format!(
                "cannot start a local server in {}: {error}",
                self.state_dir.display()
            ))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.state_dir).map_err(cannot)?;
        // When many clients come at once, the lock lets one start the server and the others find it.
        let lock_file = File::create(self.state_dir.join("start.lock")).map_err(cannot)?;
        lock_file.lock().map_err(cannot)?;
        if let Some(info) = self.info() {
            return Ok(info);
        }
        settings::check_variables(server::Arguments::augment_args(clap::Command::new(LOCAL_SERVER)))?;
        let error_text = self.spawn().map_err(cannot)?;
        self.info().ok_or_else(|| match error_text.trim() {
            "" => cannot(io::Error::other(format!("it ended at once. See {LOG_FILE} there"))),
            error_text => cannot(io::Error::other(error_text)),
        })
    }

    /// Starts the server, and returns what it wrote before closing its stdout. That is nothing if it is ready, and
    /// otherwise the reason why it is not.
    fn spawn(&self) -> io::Result<String> {
        let log = File::options().create(true).append(true).open(self.state_dir.join(LOG_FILE))?;
        if log.metadata()?.len() > MAX_LOG_BYTES {
            log.set_len(0)?;
        }
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg(LOCAL_SERVER)
            .arg("--state-dir")
            .arg(&self.state_dir)
            .args(self.purpose.detached.then_some("--outlive-logout"))
            .args(self.in_task.is_some().then_some("--in-task"));
        let stdin = if self.in_task.is_some() { Stdio::piped() } else { Stdio::null() };
        command.stdin(stdin).stdout(Stdio::piped()).stderr(log);
        // SAFETY: setsid is async-signal-safe, and the closure touches no memory.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        let (mut server, mut error_text) = (command.spawn()?, String::new());
        if let Some(mut stdout) = server.stdout.take() {
            stdout.read_to_string(&mut error_text)?;
        }
        if let Some(in_task) = &self.in_task {
            in_task.adopt(server);
        }
        Ok(error_text)
    }
}
