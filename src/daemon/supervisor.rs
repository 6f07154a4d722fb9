//! How systemd or an operator controls a daemon: readiness, the watchdog, stopping and reloading.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{SigHandler, Signal, signal};
use sd_notify::NotifyState;

use super::Signals;
use crate::failure::Failure;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Stop,
    /// The program at this program's path, which may be a new version, has accepted the settings and is to take
    /// over.
    Reload,
}

pub struct Supervisor {
    signals: Signals,
    /// The program's path is noted at the start, because the kernel cannot tell it once the file has been replaced.
    program: PathBuf,
}

/// Sends states to systemd. Without systemd it does nothing.
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

impl Supervisor {
    pub fn new() -> Result<Self, Failure> {
        let signals = Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP])?;
        Ok(Self { signals, program: std::env::current_exe().map_err(Failure::internal)? })
    }

    /// Tells systemd that the daemon is ready. From then on it pings systemd's watchdog each time `answers`
    /// completes.
    pub fn ready<F: Future + Send>(&self, answers: impl Fn() -> F + Send + 'static) {
        notify(&[NotifyState::Ready]);
        if let Some(limit) = sd_notify::watchdog_enabled() {
            tokio::spawn(async move {
                loop {
                    answers().await;
                    notify(&[NotifyState::Watchdog]);
                    tokio::time::sleep(limit / 3).await;
                }
            });
        }
    }

    fn successor(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(std::env::args_os().skip(1));
        command
    }

    /// Waits for a signal to stop, or for a SIGHUP after which the program accepts the settings with `--check`.
    pub async fn next(&mut self) -> Request {
        while self.signals.next().await == libc::SIGHUP {
            let mut check = self.successor();
            let checked = tokio::task::spawn_blocking(move || check.arg("--check").output()).await;
            match checked.map_err(std::io::Error::other).flatten() {
                Ok(output) if output.status.success() => {
                    tracing::info!("reloading");
                    notify(&[
                        NotifyState::Reloading,
                        NotifyState::monotonic_usec_now().unwrap_or(NotifyState::Reloading),
                    ]);
                    return Request::Reload;
                }
                Ok(output) => {
                    tracing::error!("not reloading: {}", String::from_utf8_lossy(&output.stderr).trim())
                }
                Err(error) => {
                    tracing::error!("not reloading: cannot run {}: {error}", self.program.display())
                }
            }
        }
        notify(&[NotifyState::Stopping]);
        Request::Stop
    }

    /// Executes the new program in this process, and so in this cgroup. It returns only if that fails.
    pub fn reload(self) -> Failure {
        // SAFETY: ignoring runs no code. It lasts until the new program catches the signal, which must not end it.
        _ = unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) };
        let error = highwater_agent::with_inherited_file_limit(&mut self.successor()).exec();
        Failure::Internal(format!("cannot run {}: {error}", self.program.display()))
    }
}
