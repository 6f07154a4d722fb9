//! The process that builds or activates one environment, and prints its reply as JSON.
//!
//! Its stdin is a pipe that the launcher holds open while any attempt waits for the reply. When that closes, after a
//! cancel or because the launcher has died, the installer ends the tools that it has started.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use highwater_common::workflow::Packages;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::conda::Conda;
use super::definition::Definition;
use super::modules;
use super::place::{Place, Receipt, open_to_lock};
use super::request::{Action, Reply, Request, Unavailable};
use super::shell::{self, Shell};
use super::venv::Venv;
use crate::proc;

/// The first argument of the binary in this mode.
pub const INSTALLER: &str = "installer";

const LOCK_INTERVAL: Duration = Duration::from_millis(100);
/// The time that the tools have between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);

/// The installer's entry point. `request` is the argument after [`INSTALLER`].
pub fn installer_main(request: &OsStr) -> ExitCode {
    _ = nix::sys::prctl::set_name(c"highwater");
    let Ok(request) = serde_json::from_slice::<Request>(request.as_encoded_bytes()) else {
        eprintln!("highwater: this mode is only for an agent to start");
        return ExitCode::FAILURE;
    };
    thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _permission = shell::permission();
        end_descendants();
        std::process::exit(1)
    });
    let reply = serve(&request);
    let _permission = shell::permission();
    end_descendants();
    let mut stdout = io::stdout();
    let written = serde_json::to_writer(&mut stdout, &reply).is_ok() && stdout.flush().is_ok();
    if written { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The installer is a subreaper, so this also finds the processes whose parents have exited.
fn end_descendants() {
    let (began, mut signal) = (Instant::now(), Some(Signal::SIGTERM));
    loop {
        let mut alive = proc::family(Pid::this());
        alive.retain(|pid| *pid != Pid::this() && proc::start_time(*pid).is_some());
        if alive.is_empty() {
            return;
        }
        for pid in alive {
            _ = kill(pid, signal);
        }
        thread::sleep(Duration::from_millis(10));
        signal = (began.elapsed() >= GRACE).then_some(Signal::SIGKILL);
    }
}

fn serve(request: &Request) -> Result<Reply, Unavailable> {
    let Request { action, environment, place } = request;
    let mut shell = Shell::new().map_err(Unavailable::because)?;
    modules::load(&mut shell, &environment.modules)?;
    match (*action, environment.packages.as_ref().zip(place.as_ref())) {
        (Action::Build { digest }, Some((packages, place))) => {
            let tool = match packages {
                Packages::Conda(_) => Tool::Conda(Conda::find(&shell)?),
                Packages::Venv(_) => Tool::Venv(Venv::find(&shell, !environment.modules.is_empty())?),
            };
            return Build { shell, tool, packages, place, digest }.run().unwrap_or_else(|error| {
                let prefix = place.prefix.display();
                Err(Unavailable::because(format!("its environment cannot be built in {prefix}: {error}")))
            });
        }
        (Action::Activate, Some((Packages::Conda(_), place))) => {
            Conda::find(&shell)?.activate(&mut shell, &place.prefix)?;
        }
        (Action::Activate, Some((Packages::Venv(_), place))) => Venv::activate(&mut shell, &place.prefix)?,
        (_, None) => {}
    }
    Ok(Reply::Activated(shell.into_variables()))
}

enum Tool {
    Conda(Conda),
    Venv(Venv),
}

struct Build<'a> {
    shell: Shell,
    tool: Tool,
    packages: &'a Packages,
    place: &'a Place,
    digest: [u8; 32],
}

/// An exclusive lock that the tools inherit. If the installer is killed, no other build can start while they still
/// write.
struct InheritedLock(File);

impl InheritedLock {
    /// Waits for the lock, or returns `None` once `is_needless`. A file system without locks grants every lock.
    fn take(path: &Path, is_needless: impl Fn() -> bool) -> io::Result<Option<Self>> {
        let file = open_to_lock(path)?;
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            if is_needless() {
                return Ok(None);
            }
            thread::sleep(LOCK_INTERVAL);
        }
        fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(Some(Self(file)))
    }
}

impl Drop for InheritedLock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl Build<'_> {
    fn run(mut self) -> io::Result<Result<Reply, Unavailable>> {
        let (place, workdir) = (self.place, std::env::current_dir()?);
        let lock = InheritedLock::take(&place.lock_file(), || place.try_use().is_some())?;
        if lock.is_none() || place.is_ready() {
            return Ok(Ok(Reply::LookAgain));
        }
        place.clear()?;
        self.shell.output = open_to_lock(&place.log())?;
        self.shell.output.set_len(0)?;
        let (Packages::Conda(name) | Packages::Venv(name)) = self.packages;
        let file = workdir.join(name);
        let (tool, built) = match &self.tool {
            Tool::Conda(conda) => {
                // Conda's package cache is not safe for two builds at once, and each can take gigabytes to solve.
                let _turn = InheritedLock::take(&place.folder().join("conda.turn"), || false)?;
                (conda.name(), conda.build(&self.shell, &file, &place.prefix))
            }
            Tool::Venv(venv) => (venv.name(), venv.build(&self.shell, &file, &place.prefix)),
        };
        end_descendants();
        if let Err(cause) = built {
            _ = place.clear();
            let log = place.log();
            let cause = format!("its environment {name} could not be built: {cause}. See {}", log.display());
            return Ok(Err(self.shell.failure(cause)));
        }
        // The tool may have read a file that was edited after the place was named.
        if !Definition::read(&workdir, self.packages).is_ok_and(|now| now.digest == self.digest) {
            place.clear()?;
            return Ok(Ok(Reply::LookAgain));
        }
        let (prefix, packages) = (place.prefix.clone(), self.packages.clone());
        place.write_receipt(&Receipt { prefix, workdir, packages, digest: self.digest })?;
        if !place.is_ready() {
            place.clear()?;
            let cause = format!("{tool} made no environment from {name}. Does that file list any package?");
            return Ok(Err(self.shell.failure(cause)));
        }
        Ok(Ok(Reply::Built { tool }))
    }
}
