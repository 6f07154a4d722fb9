//! Runs the command so that nobody can tell that the wrapper stands between it and the launcher.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc;
use std::{mem, thread};

use nix::sys::signal::SigSet;

use super::failure::{Failure, OWN_FAILURE, cannot};
use super::split_input::SplitInput;

/// Returns only if the command cannot start.
pub fn replace_with(mut command: Command) -> Failure {
    let error = command.exec();
    not_started(&command, &error)
}

/// Starts the command, and gives its process id.
///
/// The launcher signals every process of an attempt. So the wrapper passes no signal on, and from here on
/// takes none, which leaves the command all of its grace.
pub fn spawn(mut command: Command) -> Result<u32, Failure> {
    _ = SigSet::all().thread_block();
    // SAFETY: the closure makes one system call, and there is no other thread yet.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    command.spawn().map(|child| child.id()).map_err(|error| not_started(&command, &error))
}

/// Runs the command to its end, with what the input has on its stdin.
pub fn supervise(mut command: Command, input: Option<SplitInput>) -> Result<ExitStatus, Failure> {
    let pipe = input.is_some().then(io::pipe).transpose().map_err(cannot("make", "a pipe"))?;
    let (reader, writer) = pipe.unzip();
    reader.into_iter().for_each(|reader| _ = command.stdin(reader));
    // This also closes our copy of the pipe's other end, which would hide that the command has stopped reading.
    let child = spawn(command)?;

    // The thread is never joined: something that the command leaves behind may hold the pipe, and not read it.
    let (complain, complaints) = mpsc::channel();
    if let Some((input, writer)) = input.zip(writer) {
        // The pipe closes after the complaint is sent, so a command never ends on half its input unnoticed.
        let feed = move || input.write_to_pipe(&writer).map_err(|failure| complain.send(failure));
        thread::Builder::new().spawn(feed).map_err(cannot("start", "a thread"))?;
    }
    let status = wait_for(child)?;
    complaints.try_recv().map_or(Ok(status), Err)
}

/// Reaps others too: where there is no cgroup, the orphans of an attempt fall to its leader.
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

/// Whether a TERM has come since [`spawn`].
pub fn was_told_to_end() -> bool {
    // SAFETY: all zeros is an empty set, and the calls touch only that set.
    unsafe {
        let mut pending = mem::zeroed();
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, libc::SIGTERM) == 1
    }
}

/// Dies of the signal that killed the command, or else gives its exit status.
pub fn end_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // A core of the wrapper would replace the command's.
        _ = nix::sys::prctl::set_dumpable(false);
        // SAFETY: these take numbers and a set of our own, and no handler is installed. They are the C
        // library's because nix does not name real-time signals.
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

/// With the status that a shell would give.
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
