//! Keeps what the tests inherit from their caller, such as `nohup` or a CI runner, from the processes that they start.

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// `exec` hands a command every file that it was started with, so those of the tests' caller must not reach it.
pub fn keep_files_from_children() {
    let names = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    for number in names.filter_map(|name| name.to_str()?.parse::<i32>().ok()).filter(|number| *number > 2) {
        // SAFETY: the call only sets a flag.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// A child inherits the signals that are ignored: HUP under `nohup`, and INT and QUIT in a script's background job.
/// A handler is not inherited. So an empty handler protects this process as before, and children get the default.
pub fn keep_ignored_signals_from_children() {
    extern "C" fn do_nothing(_: libc::c_int) {}

    let handler = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    for number in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
        // SAFETY: the handler does nothing, and the action that may be put back is the default one.
        unsafe {
            let inherited = sigaction(number, &handler).unwrap();
            if !matches!(inherited.handler(), SigHandler::SigIgn) {
                sigaction(number, &inherited).unwrap();
            }
        }
    }
}
