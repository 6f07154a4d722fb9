//! Stops all the processes of a cgroup, and lets them go on.
//!
//! The kernel's freezer does that unseen by the processes. Where there is none, or one process must be spared, they are
//! sent STOP and CONT, which their parents can notice.

use std::collections::{HashMap, HashSet};
use std::time::Duration;
use std::{fs, iter, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::counters::field;
use super::directory::{Cgroup, Version};
use super::v1_freezer::V1Freezer;
use crate::proc;

/// How often and how long a parent that would notice its child's stop is waited for, before the child is stopped.
const PARENT_WAITS: usize = 50;
const PARENT_WAIT: Duration = Duration::from_micros(100);

/// The processes of a cgroup that has been frozen.
#[derive(Debug)]
pub enum Frozen {
    ByKernel,
    BySignals {
        /// Parents come before their children.
        stopped: Vec<Pid>,
        /// These had been stopped by someone else, and are left so.
        found_stopped: HashSet<Pid>,
    },
}

impl Cgroup {
    /// Stops every process. One that is inside a long system call stops only when that returns.
    pub fn freeze(&self) -> Frozen {
        let processes = self.processes();
        if !processes.iter().any(|pid| must_be_spared(*pid)) && self.freeze_by_kernel() {
            return Frozen::ByKernel;
        }
        let (mut parents, mut found_stopped) = (HashMap::new(), HashSet::new());
        for pid in processes.into_iter().filter(|pid| !must_be_spared(*pid)) {
            match proc::state_and_parent(pid) {
                Some(('T', _)) => _ = found_stopped.insert(pid),
                Some((_, parent)) => _ = parents.insert(pid, parent),
                None => {}
            }
        }
        let depth =
            |pid: &Pid| iter::successors(Some(pid), |it| parents.get(it)).take(parents.len() + 1).count();
        let mut stopped: Vec<Pid> = parents.keys().copied().collect();
        stopped.sort_by_cached_key(depth);
        let with_children: HashSet<Pid> = parents.into_values().collect();
        for pid in &stopped {
            stop(*pid, with_children.contains(pid));
        }
        Frozen::BySignals { stopped, found_stopped }
    }

    fn freeze_by_kernel(&self) -> bool {
        match self.version {
            Version::V1 => self.freezer.as_ref().is_some_and(V1Freezer::freeze),
            // `cgroup.freeze` came with Linux 5.2.
            Version::V2 => self.write("cgroup.freeze", "1").is_ok(),
        }
    }

    /// Stops the processes that were being forked at the last call, and any that someone else has continued.
    pub fn keep_frozen(&self, frozen: &mut Frozen) {
        let Frozen::BySignals { stopped, found_stopped } = frozen else { return };
        let known: HashSet<Pid> = stopped.iter().copied().collect();
        found_stopped.retain(|pid| proc::state_and_parent(*pid).is_some_and(|(state, _)| state == 'T'));
        for pid in
            self.processes().into_iter().filter(|pid| !found_stopped.contains(pid) && !must_be_spared(*pid))
        {
            _ = kill(pid, Signal::SIGSTOP);
            if !known.contains(&pid) {
                stopped.push(pid);
            }
        }
    }

    pub fn thaw(&self, frozen: Frozen) {
        let Frozen::BySignals { stopped, .. } = frozen else {
            match &self.freezer {
                Some(freezer) => freezer.thaw(),
                None => _ = self.write("cgroup.freeze", "0"),
            }
            return;
        };
        // The pid of a process that has been killed meanwhile may belong to another process by now.
        let present: HashSet<Pid> = self.processes().into_iter().collect();
        // Children go on first, so that no parent finds a child stopped.
        for pid in stopped.into_iter().rev().filter(|pid| present.contains(pid)) {
            _ = kill(pid, Signal::SIGCONT);
        }
    }

    /// Returns true if every thread has come to a stop.
    pub fn is_still(&self) -> bool {
        let events = fs::read_to_string(self.path.join("cgroup.events")).unwrap_or_default();
        field(&events, "frozen") == Some(1)
            || self.freezer.as_ref().is_some_and(V1Freezer::is_frozen)
            || self.processes().into_iter().all(proc::has_stopped)
    }
}

/// Any stop cuts short a read of `/dev/zero` or `/dev/urandom`. Programs read on after a short read, but `dd` counts it
/// as a whole block, and would succeed with too little output. It is left to run, even if it is then killed at its cap.
fn must_be_spared(pid: Pid) -> bool {
    proc::is_named(pid, "dd")
}

/// A parent such as `su`, or a shell with job control, acts on the stop of its child. So it must have stopped itself
/// before its child does.
fn stop(pid: Pid, has_children: bool) {
    let would_notice = has_children && proc::waits_for_stopped_children(pid);
    _ = kill(pid, Signal::SIGSTOP);
    // The kernel hands that signal to one thread, and the others run on for as long as that one waits for a cpu.
    for thread in proc::threads(pid).filter(|thread| *thread != pid) {
        // SAFETY: the call takes only numbers.
        unsafe { libc::syscall(libc::SYS_tgkill, pid.as_raw(), thread.as_raw(), libc::SIGSTOP) };
    }
    for _ in 0..PARENT_WAITS {
        if !would_notice || proc::has_stopped(pid) {
            break;
        }
        thread::sleep(PARENT_WAIT);
    }
}
