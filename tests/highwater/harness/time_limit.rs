//! A time limit on a whole test. It bounds every wait in the test, be it for a process, a pipe or a socket.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::{Machine, signal};

/// How long the processes of a test that has hung get to end after each signal.
const GRACE: Duration = Duration::from_secs(10);

/// Runs the test on a thread of its own. After `limit`, it ends the test's processes and returns an error.
pub fn run_within(
    limit: Duration,
    name: &str,
    mut machine: Machine,
    test: fn(&mut Machine),
) -> Result<(), String> {
    let root = machine.root().to_owned();
    // Nothing is sent. The channel closes when the thread ends, also by a panic.
    let (running, ended) = mpsc::channel::<()>();
    let body = move || {
        let _running = running;
        test(&mut machine);
        drop(machine);
    };
    let thread = std::thread::Builder::new().name(name.into()).spawn(body).unwrap();
    let ends_within = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Disconnected);
    if ends_within(limit) {
        return thread.join().map_err(|panic| std::panic::resume_unwind(panic));
    }
    // TERM comes first, so that launchers remove their cgroups.
    for number in [Signal::SIGTERM, Signal::SIGTERM, Signal::SIGKILL] {
        for pid in processes_of(&root) {
            signal(pid, number);
        }
        if ends_within(GRACE) {
            break;
        }
    }
    Err(format!("the test did not end within {limit:?}"))
}

/// Finds the processes that a machine has started, by its folder in their `PATH`.
fn processes_of(root: &Path) -> Vec<u32> {
    let path = format!("PATH={}/bin:", root.display());
    let is_ours = |pid: &u32| {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable.starts_with(path.as_bytes()))
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_ours).collect()
}
