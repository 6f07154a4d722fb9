//! Reaps the launcher's children.

use std::mem;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use highwater_common::units::Bytes;
use nix::unistd::Pid;

/// How a process ended, with the figures of the descendants that it waited for.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub cpu_time: Duration,
    pub max_rss: Bytes,
    pub faults: u64,
}

/// Reaps the given child, or any child if none is given. Returns `None` if no such child has exited.
pub fn reap_one(child: Option<Pid>) -> Option<(Pid, Exit)> {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, and the call writes only to it and to `status`.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (
            libc::wait4(child.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG | libc::__WALL, &mut usage),
            usage,
        )
    };
    let count = |figure: libc::c_long| u64::try_from(figure).unwrap_or(0);
    let time = |time: libc::timeval| {
        Duration::from_secs(count(time.tv_sec)) + Duration::from_micros(count(time.tv_usec))
    };
    let exit = Exit {
        status: ExitStatus::from_raw(status),
        cpu_time: time(usage.ru_utime) + time(usage.ru_stime),
        max_rss: Bytes::kib(count(usage.ru_maxrss)),
        faults: count(usage.ru_minflt) + count(usage.ru_majflt),
    };
    (pid > 0).then(|| (Pid::from_raw(pid), exit))
}
