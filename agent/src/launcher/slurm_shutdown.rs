//! Tells a task's own end from the end of the whole job that the launcher is part of.
//!
//! Slurm sends CONT to every process of a job, and then TERM, in no set order. So a task can exit, with any
//! status, before the launcher has its TERM, but not before the launcher has its CONT.

use std::ptr;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;

/// What a CONT that no TERM follows, as after a suspension, costs once.
const PATIENCE: TimeSpec = TimeSpec::new(1, 0);

/// Takes a blocked signal, if it comes in time.
fn take(signal: Signal, time: TimeSpec) -> bool {
    // SAFETY: the set and the time outlive the call, which takes null for the details that are not wanted.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), ptr::null_mut(), time.as_ref()) > 0 }
}

/// Call it before reaping.
pub fn job_is_ending() -> bool {
    take(Signal::SIGCONT, TimeSpec::new(0, 0)) && take(Signal::SIGTERM, PATIENCE)
}
