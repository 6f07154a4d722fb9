//! Checks whether a local server can give tasks the process limits of their caller.
//!
//! The server has the limits of the command that started it. Without privileges it can neither raise a hard limit
//! nor lower its nice value. If it is idle, it then exits, so that the caller can start a server with the right
//! limits.

use std::sync::atomic::Ordering;

use axum::http::StatusCode;
use highwater_common::link::{Caller, ProcessLimits};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{ApiError, App};
use crate::event_loop::Stopped;

/// Each resource limit, with its option in the shell's `ulimit`.
const RESOURCES: [(Resource, char); 16] = [
    (Resource::RLIMIT_AS, 'v'),
    (Resource::RLIMIT_CORE, 'c'),
    (Resource::RLIMIT_CPU, 't'),
    (Resource::RLIMIT_DATA, 'd'),
    (Resource::RLIMIT_FSIZE, 'f'),
    (Resource::RLIMIT_LOCKS, 'x'),
    (Resource::RLIMIT_MEMLOCK, 'l'),
    (Resource::RLIMIT_MSGQUEUE, 'q'),
    (Resource::RLIMIT_NICE, 'e'),
    (Resource::RLIMIT_NOFILE, 'n'),
    (Resource::RLIMIT_NPROC, 'u'),
    (Resource::RLIMIT_RSS, 'm'),
    (Resource::RLIMIT_RTPRIO, 'r'),
    (Resource::RLIMIT_RTTIME, 'R'),
    (Resource::RLIMIT_SIGPENDING, 'i'),
    (Resource::RLIMIT_STACK, 's'),
];

/// The caller's limits that this server cannot give to tasks.
struct Shortfall {
    /// The names of the limits, such as `ulimit -n, nice`.
    names: String,
    /// True if a task would have a lower limit than its caller's soft limit, and so could fail where its caller
    /// would not.
    is_binding: bool,
}

impl Shortfall {
    fn of(wanted: &ProcessLimits) -> Option<Self> {
        let (mut names, mut is_binding) = (Vec::new(), false);
        for (resource, option) in RESOURCES {
            let (Ok((soft, hard)), wanted) = (getrlimit(resource), wanted.ulimit(resource as u32)) else {
                continue;
            };
            // The launcher has the same privileges as this process, so trying here shows what the launcher can do.
            if wanted.hard > hard && setrlimit(resource, soft, wanted.hard).is_err() {
                names.push(format!("ulimit -{option}"));
                is_binding |= wanted.soft > hard;
            }
        }
        if !can_set_nice(wanted.nice) {
            names.push("nice".into());
        }
        (!names.is_empty()).then(|| Self { names: names.join(", "), is_binding })
    }
}

fn can_set_nice(wanted: i32) -> bool {
    // SAFETY: the call takes no pointer.
    let present = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    // SAFETY: the call takes no pointer, and changes only the thread that is spawned for this test.
    let try_it = move || unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, wanted) == 0 };
    wanted >= present
        || std::thread::Builder::new().spawn(try_it).is_ok_and(|thread| thread.join().unwrap_or(false))
}

impl App {
    /// Refuses a caller whose limits a new local server could meet better. The client then repeats its request.
    pub(super) fn require_limits_of(&self, caller: Option<&Caller>) -> Result<(), ApiError> {
        let Some(Shortfall { names, is_binding }) = self.shortfall(caller) else { return Ok(()) };
        let is_only_request = *self.requests.borrow() == Some(1);
        let has_datasets = *self.core.has_datasets.borrow();
        if is_only_request && !has_datasets && *self.core.live_runs.borrow() == 0 {
            self.leaves_when_idle.store(true, Ordering::Relaxed);
            return Err(Stopped.into());
        }
        if is_binding {
            let detail = format!(
                "the local server was started under lower hard limits than this command has ({names}), and cannot \
                 raise them. It leaves when its runs have ended, it has no dataset and no `highwater ui` is open"
            );
            return Err(ApiError::new(StatusCode::LOCKED, detail));
        }
        Ok(())
    }

    /// Returns the notice for a run whose tasks do not get all of their caller's limits.
    pub(super) fn limits_notice(&self, caller: Option<&Caller>) -> Option<String> {
        let Shortfall { names, .. } = self.shortfall(caller)?;
        Some(format!(
            "The local server was started under stricter hard limits than this run ({names}), and cannot undo \
             them for its tasks."
        ))
    }

    fn shortfall(&self, caller: Option<&Caller>) -> Option<Shortfall> {
        if !self.local {
            return None;
        }
        Shortfall::of(caller?.limits.as_ref()?)
    }

    /// Removes the caller's limits on a cluster. There, tasks have their agent's limits, which a submitter may not
    /// raise.
    pub(super) fn without_foreign_limits(&self, caller: Option<Caller>) -> Option<Caller> {
        caller.map(|caller| Caller { limits: caller.limits.filter(|_| self.local), ..caller })
    }
}
