//! The agent's connection to its launcher. It finds a launcher that is running, or else starts one, if possible in a
//! place where that launcher can have a cgroup.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Stdio};
use std::time::Duration;

use highwater_common::attempt::Enforcement;
use nix::unistd::{Pid, User, geteuid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::config::{Config, EnforcementChoice};
use crate::open_files::with_inherited_file_limit;
use crate::proc;
use crate::protocol::{Greeting, Hello, Inbox, Outbox, Settings, Snapshot, VERSION};
use crate::state_dir::{StateDir, StateDirError};

/// This is long enough for a new launcher to end the attempts that a dead launcher left running.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const LAUNCHER_LOG: &str = "launcher.log";

#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    #[error("cannot start `{}`: {cause}", program.display())]
    Spawn { program: OsString, cause: io::Error },
    #[error("the launcher did not answer: {cause}. See {}", log.display())]
    Silent { cause: io::Error, log: PathBuf },
    #[error(
        "the launcher that is running speaks version {0} of the protocol, and this agent {VERSION}. \
         It exits when its tasks have ended; start the agent again then"
    )]
    WrongVersion(u32),
    #[error("no cgroup can be had: {0}. Delegate one to the agent, or allow the watchdog with `auto`")]
    NoCgroup(String),
}

/// Returns true for a variable that is meant for the agent alone, as a setting or by systemd. Tasks do not get such
/// variables.
pub fn is_own_setting(name: &std::ffi::OsStr) -> bool {
    const PREFIXES: [&str; 6] = [
        "HIGHWATER_",
        "NOTIFY_SOCKET",
        "WATCHDOG_",
        "CREDENTIALS_DIRECTORY",
        "STATE_DIRECTORY",
        "JOURNAL_STREAM",
    ];
    PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// The outcome of starting a launcher that answered.
enum Started {
    Ready(Box<(Connection, Snapshot)>),
    /// The launcher could not get a cgroup, and has exited. `unified` is true on a host with cgroup v2.
    NoCgroup {
        reason: String,
        unified: bool,
    },
}

#[derive(Debug)]
pub struct Connection {
    stream: UnixStream,
    inbox: Inbox,
    outbox: Outbox,
    child: Option<Child>,
    /// Identifies the launcher's program file, if an earlier agent started the launcher.
    program: Option<(u64, u64)>,
}

impl Connection {
    pub async fn open(
        config: &Config,
        state: &StateDir,
        settings: &Settings,
    ) -> Result<(Self, Snapshot), ConnectionError> {
        if let Ok(stream) = UnixStream::connect(state.socket()).await {
            let mut connection = Self::new(stream, None);
            // A launcher that does not answer was about to exit.
            match connection.greet(settings).await {
                Ok(Greeting::Welcome(snapshot)) => {
                    let watchdog = snapshot.enforcement == Enforcement::Watchdog;
                    if watchdog && config.enforcement == EnforcementChoice::Cgroup {
                        let reason = "tasks of an earlier agent are still running under the watchdog";
                        return Err(ConnectionError::NoCgroup(reason.into()));
                    }
                    connection.program = snapshot.program;
                    return Ok((connection, snapshot));
                }
                Ok(Greeting::WrongVersion(version)) => return Err(ConnectionError::WrongVersion(version)),
                Ok(Greeting::NoCgroup { .. }) | Err(_) => {}
            }
        }
        let command = &config.launcher_command;
        let (mut reason, unified) = match Self::start(command, state, settings).await? {
            Started::Ready(ready) => return Ok(*ready),
            Started::NoCgroup { reason, unified } => (reason, unified),
        };
        // A scope would take the tasks out of a Slurm job's limits.
        let is_in_job = std::env::var_os("SLURM_JOB_ID").is_some();
        if unified && !is_in_job && Path::new("/run/systemd/system").exists() {
            match Self::start_in_scope(config, state, settings).await {
                Ok(started) => return Ok(started),
                Err(why) => reason = format!("{reason}, and {why}"),
            }
        }
        if config.enforcement == EnforcementChoice::Cgroup {
            return Err(ConnectionError::NoCgroup(reason));
        }
        let notice = format!("Caps are held by the watchdog, which can miss a sudden rise: {reason}.");
        let settings = Settings { use_cgroup: false, notice: Some(notice), ..settings.clone() };
        match Self::start(command, state, &settings).await? {
            Started::Ready(ready) => Ok(*ready),
            Started::NoCgroup { reason, .. } => Err(ConnectionError::NoCgroup(reason)),
        }
    }

    /// Starts the launcher in a systemd scope with a delegated cgroup. The error is a clause that says why that
    /// failed.
    async fn start_in_scope(
        config: &Config,
        state: &StateDir,
        settings: &Settings,
    ) -> Result<(Self, Snapshot), String> {
        let mut command = vec!["systemd-run", "--scope", "--quiet", "--collect", "--property=Delegate=yes"];
        let mut settings = settings.clone();
        if !geteuid().is_root() {
            command.push("--user");
            let user = User::from_uid(geteuid()).ok().flatten().map(|user| user.name).unwrap_or_default();
            if user.is_empty() || !Path::new("/var/lib/systemd/linger").join(&user).exists() {
                let advice = "unless you run `loginctl enable-linger`";
                if config.outlive_logout && config.enforcement == EnforcementChoice::Auto {
                    return Err(format!("one from systemd would end when you log out, {advice}"));
                }
                settings.notice = Some(format!("Tasks will be killed when you log out, {advice}."));
            }
        }
        let command = command.into_iter().map(OsString::from).chain(config.launcher_command.iter().cloned());
        match Self::start(&command.collect::<Vec<_>>(), state, &settings).await {
            Ok(Started::Ready(ready)) => Ok(*ready),
            Ok(Started::NoCgroup { reason, .. }) => Err(format!("in a scope from systemd {reason}")),
            Err(_) => {
                Err(format!("systemd-run gave none (see {})", state.path().join(LAUNCHER_LOG).display()))
            }
        }
    }

    /// Starts a launcher with the connection as its stdin, so that there is no socket to wait for.
    async fn start(
        command: &[OsString],
        state: &StateDir,
        settings: &Settings,
    ) -> Result<Started, ConnectionError> {
        let program = command.first().cloned().unwrap_or_default();
        let log = state.append_to(LAUNCHER_LOG)?;
        let spawn = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            let stream = UnixStream::from_std(ours)?;
            let child = with_inherited_file_limit(&mut process::Command::new(&program))
                .args(command.iter().skip(1))
                .arg(state.path())
                .env_clear()
                .envs(std::env::vars_os().filter(|(name, _)| !is_own_setting(name)))
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()?;
            Ok(Self::new(stream, Some(child)))
        };
        let mut connection = spawn().map_err(|cause| ConnectionError::Spawn { program, cause })?;
        match connection.greet(settings).await {
            Ok(Greeting::Welcome(snapshot)) => Ok(Started::Ready(Box::new((connection, snapshot)))),
            Ok(Greeting::NoCgroup { reason, unified }) => Ok(Started::NoCgroup { reason, unified }),
            Ok(Greeting::WrongVersion(version)) => Err(ConnectionError::WrongVersion(version)),
            Err(cause) => Err(ConnectionError::Silent { cause, log: state.path().join(LAUNCHER_LOG) }),
        }
    }

    fn new(stream: UnixStream, child: Option<Child>) -> Self {
        Self { stream, inbox: Inbox::default(), outbox: Outbox::default(), child, program: None }
    }

    async fn greet(&mut self, settings: &Settings) -> io::Result<Greeting> {
        self.queue(&Hello { version: VERSION, settings })?;
        timeout(GREETING_TIMEOUT, self.receive()).await?
    }

    /// Queues a message, which is sent during [`Self::flush`] or [`Self::receive`].
    pub fn queue(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.outbox.push(message)
    }

    /// Sends as much as the socket takes without waiting. If the socket is broken, the next read notices that.
    pub fn flush(&mut self) {
        if self.outbox.flush(|bytes| self.stream.try_write(bytes)).is_err() {
            self.outbox = Outbox::default();
        }
    }

    /// Returns a message that has already arrived, without waiting.
    pub fn received<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.inbox.take()
    }

    /// Waits for a message, sending meanwhile. Nothing is lost if the future is dropped.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            self.flush();
            if let Some(message) = self.received()? {
                return Ok(message);
            }
            let space = self.inbox.space();
            space.reserve(16 << 10);
            let (mut reader, writer) = self.stream.split();
            tokio::select! {
                count = reader.read_buf(space) => if count? == 0 {
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it exited"));
                },
                writable = writer.writable(), if !self.outbox.is_empty() => writable?,
            }
        }
    }

    /// Returns true if the launcher was started from another program file than this agent, as happens after an
    /// upgrade.
    pub fn is_outdated(&self) -> bool {
        self.program.is_some_and(|program| Some(program) != proc::program(Pid::this()))
    }

    /// Closes the connection, and waits for a launcher that has nothing running to clean up and exit.
    pub async fn close(&mut self) {
        self.flush();
        let _ = self.stream.shutdown().await;
        let _ = timeout(EXIT_TIMEOUT, self.stream.read_to_end(self.inbox.space())).await;
    }
}

impl Drop for Connection {
    /// Reaps the launcher whenever it exits, which may be long after this.
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}
