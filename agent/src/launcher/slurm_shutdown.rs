//! Tells a task's own exit from the end of the Slurm job in which the launcher runs.
//!
//! Slurm sends CONT to every process of a job, and then TERM, in no set order. So a task can exit, with any
//! status, before the launcher has its TERM, but not before the launcher has its CONT.

use std::ptr;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;

/// How long to wait for TERM after CONT. A CONT with no TERM, as after a suspension, costs this time once.
const PATIENCE: TimeSpec = TimeSpec::new(1, 0);

/// Takes a blocked signal, if it comes in time.
fn take(signal: Signal, time: TimeSpec) -> bool {
    // SAFETY: the set and the time outlive the call, which takes null for the details that are not wanted.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), ptr::null_mut(), time.as_ref()) > 0 }
}

/// Returns true if the launcher has had CONT and then TERM. Call it before reaping.
pub fn job_is_ending() -> bool {
    take(Signal::SIGCONT, TimeSpec::new(0, 0)) && take(Signal::SIGTERM, PATIENCE)
}
