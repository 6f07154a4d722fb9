//! Tells the caller of an `exec` how many bytes its command wrote, so that it knows if a rerun is safe.
//!
//! The kernel counts what each process writes, to anything, and adds that to the count of whoever reaps it. So the
//! rise of the launcher's own count over one reaping is what that process and its reaped descendants wrote. The
//! count of a process that has exited cannot be read directly, except by root.

use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use highwater_common::ids::AttemptId;
use nix::sys::socket::{MsgFlags, send};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getsid};

use crate::attach::END_OF_WRITES;
use crate::launcher::reap::{self, Exit};
use crate::launcher::state::Launcher;
use crate::proc;

/// The flags to look at an exited child without reaping it.
const LOOK: WaitPidFlag = WaitPidFlag::WEXITED.union(WaitPidFlag::WNOWAIT).union(WaitPidFlag::__WALL);

/// If the count is unknown or cannot be sent, the socket is shut down. The caller then never gets the end of the
/// list, and knows that its total may be short.
fn send_count(caller: &UnixStream, count: Option<u64>) {
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    if count.is_none_or(|count| send(caller.as_raw_fd(), &count.to_le_bytes(), flags).is_err()) {
        _ = caller.shutdown(Shutdown::Write);
    }
}

impl Launcher {
    fn callers(&self) -> impl Iterator<Item = (AttemptId, &UnixStream)> {
        self.accepted.iter().filter_map(|(id, it)| Some((*id, it.started.as_ref()?.caller.as_ref()?)))
    }

    /// Reaps any one child that has exited.
    pub fn reap_next(&self) -> Option<(Pid, Exit)> {
        if !self.settings.attach || self.callers().next().is_none() {
            return reap::reap_one(None);
        }
        // nix cannot name a real-time signal, so a child that died of one is reaped without a count.
        let Ok(status) = waitid(Id::All, LOOK | WaitPidFlag::WNOHANG) else {
            let reaped = reap::reap_one(None)?;
            for (_, caller) in self.callers() {
                send_count(caller, None);
            }
            return Some(reaped);
        };
        let pid = status.pid()?;
        if self.installers.pids().contains(&pid) {
            return reap::reap_one(Some(pid));
        }
        let session = getsid(Some(pid)).ok();
        let led =
            self.running.iter().find(|(_, running)| session.is_some() && running.leader.get() == session);
        self.reap_and_count(pid, led.map(|(step, _)| step.attempt))
    }

    /// A process that has left its attempt's session has no `owner`, and counts for every caller.
    fn reap_and_count(&self, pid: Pid, owner: Option<AttemptId>) -> Option<(Pid, Exit)> {
        let is_leader = self.running.values().any(|running| running.leader.get() == Some(pid));
        let of_set_up = if is_leader { self.spawner.bytes_written_in_set_up() } else { 0 };
        let before = proc::written(Pid::this());
        let reaped = reap::reap_one(Some(pid));
        let rise = proc::written(Pid::this()).zip(before).map(|(after, before)| after - before);
        let count = rise.map(|rise| rise.0.saturating_sub(of_set_up));
        if count != Some(0) {
            let concerned = self.callers().filter(|(attempt, _)| owner.is_none_or(|owner| owner == *attempt));
            for (_, caller) in concerned {
                send_count(caller, count);
            }
        }
        reaped
    }

    /// Completes the count for an attempt that ran out of memory, and whose processes have all ended.
    pub fn finish_write_count(&self, attempt: AttemptId, leader: Pid) {
        let Some((_, caller)) = self.callers().find(|(id, _)| *id == attempt) else { return };
        let is_of_attempt = |child: &Pid| getsid(Some(*child)) == Ok(leader);
        // A process leaves its cgroup a moment before it can be reaped.
        for child in proc::children(Pid::this()).into_iter().filter(is_of_attempt) {
            if self.reap_and_count(child, Some(attempt)).is_none() {
                return send_count(caller, None);
            }
        }
        send_count(caller, Some(END_OF_WRITES));
    }
}
