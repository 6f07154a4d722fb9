//! Runs the command as a child process, and passes on its exit status or signal, so that the launcher sees no
//! difference.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc;
use std::{mem, thread};

use nix::sys::signal::SigSet;

use super::failure::{Failure, OWN_FAILURE, cannot};
use super::split_input::SplitInput;

/// Replaces this process with the command. Returns only if the command cannot start.
pub fn replace_with(mut command: Command) -> Failure {
    let error = command.exec();
    not_started(&command, &error)
}

/// Starts the command, and gives its process id.
///
/// The launcher signals every process of an attempt, so the wrapper forwards no signal. It also blocks all signals
/// from here on, so that it does not die before the command's grace period is over.
pub fn spawn(mut command: Command) -> Result<u32, Failure> {
    _ = SigSet::all().thread_block();
    // SAFETY: the closure makes one system call, and there is no other thread yet.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    command.spawn().map(|child| child.id()).map_err(|error| not_started(&command, &error))
}

/// Runs the command to its end. If there is an `input`, it is written to the command's stdin.
pub fn supervise(mut command: Command, input: Option<SplitInput>) -> Result<ExitStatus, Failure> {
    let pipe = input.is_some().then(io::pipe).transpose().map_err(cannot("make", "a pipe"))?;
    let (reader, writer) = pipe.unzip();
    if let Some(reader) = reader {
        command.stdin(reader);
    }
    // Spawning also closes this process's copy of the pipe's read end. With that open, a write would not fail when
    // the command stops reading.
    let child = spawn(command)?;

    // The thread is never joined, since a process that the command leaves behind may hold the pipe open without
    // reading it.
    let (failure_sender, failures) = mpsc::channel();
    if let Some((input, writer)) = input.zip(writer) {
        // A failure is sent before the pipe closes, so it is always seen if the command ends on partial input.
        let write = move || {
            if let Err(failure) = input.write_to_pipe(&writer) {
                _ = failure_sender.send(failure);
            }
        };
        thread::Builder::new().spawn(write).map_err(cannot("start", "a thread"))?;
    }
    let status = wait_for(child)?;
    match failures.try_recv() {
        Ok(failure) => Err(failure),
        Err(_) => Ok(status),
    }
}

/// Waits for `child`, and reaps any other child meanwhile. Where there is no cgroup, an attempt's orphans become
/// children of its first process.
pub fn wait_for(child: u32) -> Result<ExitStatus, Failure> {
    loop {
        let mut status = 0;
        // SAFETY: the call writes only to `status`.
        match unsafe { libc::wait(&mut status) } {
            ..0 => return Err(cannot("wait for", "the command")(io::Error::last_os_error())),
            reaped if reaped.cast_unsigned() == child => return Ok(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}

/// Returns true if a TERM has arrived since [`spawn`].
pub fn was_told_to_end() -> bool {
    // SAFETY: all zeros is an empty set, and the calls touch only that set.
    unsafe {
        let mut pending = mem::zeroed();
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, libc::SIGTERM) == 1
    }
}

/// Kills this process with the signal that killed the command. If the command exited, returns its exit status.
pub fn end_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // A core dump of the wrapper would overwrite the command's.
        _ = nix::sys::prctl::set_dumpable(false);
        // SAFETY: the calls take numbers and a local set, and no handler is installed. They are libc's because nix
        // has no names for real-time signals.
        unsafe {
            let mut only = mem::zeroed();
            libc::sigaddset(&mut only, signal);
            libc::signal(signal, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
            libc::raise(signal);
        }
    }
    ExitCode::from(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(OWN_FAILURE))
}

/// Describes a failed start, with the exit status that a shell would give.
fn not_started(command: &Command, error: &io::Error) -> Failure {
    let name = command.get_program().display();
    let (status, message) = match error.kind() {
        io::ErrorKind::NotFound if command.get_program().as_encoded_bytes().contains(&b'/') => {
            (127, format!("`{name}`, or the interpreter that it names, was not found"))
        }
        io::ErrorKind::NotFound => (127, format!("`{name}` was not found on the task's PATH")),
        _ => (126, format!("`{name}` cannot be executed: {error}")),
    };
    Failure { message, status }
}
