//! Runs a program and stays beside it, to send it signals.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use highwater_common::units::Time;
use nix::sys::signal::{SigHandler, Signal, kill, raise, signal};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::notation::time::now;
use crate::daemon::Signals;

/// The signals that would end the supervisor before its program.
pub const CAUGHT: [i32; 5] = [libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2, libc::SIGINT];

/// A signal that tells a program that its time is nearly up.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Warning {
    pub signal: i32,
    pub at: Time,
}

/// Returns when the program has ended. Of the signals in [`CAUGHT`], it gets those in `forwarded`.
pub async fn supervise(
    mut command: Command,
    warning: Option<Warning>,
    forwarded: &[i32],
) -> io::Result<ExitStatus> {
    let mut signals = Signals::catch(&[&CAUGHT[..], &[libc::SIGCHLD]].concat()).map_err(io::Error::other)?;
    let mut child = command.spawn()?;
    let (pid, mut warning) = (Pid::from_raw(child.id().cast_signed()), warning.filter(|it| it.at > now()));
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let until_warning = warning.map(|warning| warning.at - now()).unwrap_or_default();
        let to_send = tokio::select! {
            number = signals.next() => Some(number).filter(|number| forwarded.contains(number)),
            () = tokio::time::sleep(until_warning), if warning.is_some() => warning.take().map(|it| it.signal),
        };
        if let Some(to_send) = to_send.and_then(|number| Signal::try_from(number).ok()) {
            _ = kill(pid, to_send);
        }
    }
}

/// Ends this process in the way that a program has ended.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(fatal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        _ = nix::sys::prctl::set_dumpable(false);
        // SAFETY: the default action runs no code of ours.
        _ = unsafe { signal(fatal, SigHandler::SigDfl) };
        _ = raise(fatal);
    }
    let code = status.code().or(status.signal().map(|number| 128 + number));
    ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
}
