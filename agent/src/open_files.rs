//! A daemon's limit on open files. Each connection counts towards it, and the usual soft limit is only 1,024.
//!
//! Tasks must keep the usual limit, since programs that use `select` fail on higher descriptors.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, rlim_t, setrlimit};

/// The soft and the hard limit from before they were raised.
static INHERITED: OnceLock<(rlim_t, rlim_t)> = OnceLock::new();

/// Raises this process's limit as far as it may.
pub fn allow_many_files() {
    if let Ok(limits) = getrlimit(RLIMIT_NOFILE) {
        let (_, hard) = *INHERITED.get_or_init(|| limits);
        _ = setrlimit(RLIMIT_NOFILE, hard, hard);
    }
}

/// Has a command start with the limit that this process itself started with.
pub fn with_inherited_file_limit(command: &mut Command) -> &mut Command {
    let Some(&(soft, hard)) = INHERITED.get() else { return command };
    let lower = move || {
        _ = setrlimit(RLIMIT_NOFILE, soft, hard);
        Ok(())
    };
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(lower) }
}
