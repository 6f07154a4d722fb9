//! Finds and measures an attempt's processes through `/proc`, for a node that has no cgroup.
//!
//! Each leader is a subreaper, so while it lives, all the processes of its step are its descendants. When it exits
//! they become children of the launcher, which is a subreaper too.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::units::Bytes;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::blocking::bounded::Poller;
use crate::peak::Sample;
use crate::proc::{self, Resident};

/// If no more than this lies outside the largest process's private memory, sharing cannot make much difference.
const SLIGHT: Bytes = Bytes::mib(8);
/// Reading proportional sizes takes about 16 ms for each GiB. With this pause between reads, they take at most 5% of
/// the time.
const PAUSE_PER_MIB: Duration = Duration::from_micros(320);

#[derive(Debug)]
pub struct Watched {
    /// It is `None` until the leader has been spawned, and after it has been reaped, when its pid may be reused.
    leader: Option<Pid>,
    pub strays: Vec<Pid>,
    processes: usize,
    proportional: Option<Proportional>,
    scratch: Option<PathBuf>,
    /// The machine's total of huge-page faults at the first sample.
    in_huge_pages: Option<Bytes>,
    /// Makes the reads that take a process's locks, which the process may hold while it waits for a hung mount.
    poller: Poller,
}

/// The last reading that divided shared pages among their users.
#[derive(Clone, Copy, Debug)]
struct Proportional {
    need: Bytes,
    /// The plain sum of the processes' needs at that time.
    sum: Bytes,
    stale_at: Instant,
}

fn sum(residents: &[Resident]) -> Bytes {
    residents.iter().map(|resident| resident.need).sum()
}

/// How much of a process's shared memory is files in its scratch.
fn mapped_scratch(pid: Pid, resident: Resident, scratch: &Path) -> Bytes {
    if resident.shared == Bytes::ZERO {
        Bytes::ZERO
    } else {
        proc::mapped_from(pid, scratch, resident.shared)
    }
}

/// Counts part of a process's shared memory as mapped files, which do not count towards its cap.
fn without_scratch(resident: Resident, in_scratch: Bytes) -> Resident {
    let in_scratch = in_scratch.min(resident.shared);
    Resident {
        need: resident.need - in_scratch,
        shared: resident.shared - in_scratch,
        mapped_files: resident.mapped_files + in_scratch,
        ..resident
    }
}

fn resident(pid: Pid, scratch: Option<&Path>) -> Option<Resident> {
    let resident = proc::resident(pid)?;
    Some(scratch.map_or(resident, |folder| without_scratch(resident, mapped_scratch(pid, resident, folder))))
}

fn measure(processes: &[Pid], scratch: Option<&Path>) -> Vec<Resident> {
    processes.iter().filter_map(|pid| resident(*pid, scratch)).collect()
}

/// The need of the processes with each shared page counted once. `before` is the plain sum of their needs.
fn proportional_need(family: &[Pid], before: Bytes, scratch: Option<&Path>) -> Bytes {
    let of_process = |pid: &Pid| {
        let in_scratch = scratch.and_then(|folder| Some(mapped_scratch(*pid, proc::resident(*pid)?, folder)));
        // A setuid program does not show its mappings.
        proc::proportional_need(*pid, in_scratch.unwrap_or_default())
            .or_else(|| Some(resident(*pid, scratch)?.need))
    };
    let total: Bytes = family.iter().filter_map(of_process).sum();
    let after = measure(family, scratch);
    let locked_files = after.iter().map(|resident| resident.locked_files).max().unwrap_or_default();
    // A process that exits or calls exec meanwhile leaves its part of shared pages to be counted again.
    total + locked_files - (before - sum(&after))
}

impl Watched {
    pub fn new(scratch: Option<&Path>) -> Self {
        Self {
            leader: None,
            strays: Vec::new(),
            processes: 1,
            proportional: None,
            scratch: scratch.map(Into::into),
            in_huge_pages: None,
            poller: Poller::default(),
        }
    }

    pub fn watch(&mut self, leader: Pid) {
        self.leader = Some(leader);
    }

    /// Call it when the leader has been reaped.
    pub fn forget_leader(&mut self) {
        self.leader = None;
    }

    /// Returns the most that the step can have faulted in as huge pages, each of which counts as a single fault.
    pub fn on_exit(&self) -> Bytes {
        let since = |before| Some(proc::faulted_in_huge_pages()? - before);
        self.in_huge_pages.and_then(since).unwrap_or_default()
    }

    pub fn processes(&self) -> usize {
        self.processes
    }

    fn measure(&self, family: &[Pid]) -> Vec<Resident> {
        let Some(scratch) = self.scratch.clone() else { return measure(family, None) };
        let processes = family.to_vec();
        self.poller.call(move || measure(&processes, Some(&scratch))).unwrap_or_else(|| {
            // Without the mappings, all shared memory may lie in the scratch.
            measure(family, None).into_iter().map(|it| without_scratch(it, it.shared)).collect()
        })
    }

    /// Returns the bytes that the step has written to anything, or `None` after its leader's exit.
    pub fn written(&self) -> Option<Bytes> {
        let family = proc::family(self.leader?);
        self.poller.call(move || family.into_iter().filter_map(proc::written).sum())
    }

    /// The sample's need is above `cap` only if that is certain.
    pub fn sample(&mut self, cap: Bytes, attempts: usize, now: Instant) -> Option<Sample> {
        let family = self.family();
        self.processes = family.len();
        let residents = self.measure(&family);
        self.in_huge_pages.get_or_insert_with(|| proc::faulted_in_huge_pages().unwrap_or(Bytes::MAX));
        // One process can map the same shared pages several times, as a JVM does its heap under ZGC.
        let largest = residents.iter().map(|resident| resident.need - resident.shared).max()?;
        let mapped_files = residents.iter().map(|resident| resident.mapped_files).max()?;
        let sum = sum(&residents);
        let need = if sum == largest || (sum - largest <= SLIGHT && sum <= cap) {
            self.proportional = None;
            sum
        } else {
            let overrun = |last: Proportional| sum > cap && sum > last.sum + Bytes(last.sum.0 / 8);
            if self.proportional.is_none_or(|last| last.stale_at <= now || overrun(last)) {
                self.read_proportional(&family, sum, attempts, now);
            }
            // An old reading no longer holds for processes that have shrunk since.
            self.proportional.map_or(largest, |last| (last.need - (last.sum - sum)).clamp(largest, sum))
        };
        let counted_again = residents.iter().map(|resident| resident.need - need).max()?;
        Some(Sample { need, mapped_files: mapped_files + counted_again, charge: None })
    }

    fn read_proportional(&mut self, family: &[Pid], before: Bytes, attempts: usize, now: Instant) {
        let (family, scratch) = (family.to_vec(), self.scratch.clone());
        let Some(need) = self.poller.call(move || proportional_need(&family, before, scratch.as_deref()))
        else {
            return;
        };
        let mebibytes = u32::try_from((before.0 >> 20).saturating_mul(attempts as u64)).unwrap_or(u32::MAX);
        self.proportional =
            Some(Proportional { need, sum: before, stale_at: now + PAUSE_PER_MIB * mebibytes });
    }

    /// The leader and the strays are unreaped children of the launcher, so their pids are not reused.
    pub fn family(&self) -> Vec<Pid> {
        self.leader.iter().chain(&self.strays).flat_map(|root| proc::family(*root)).collect()
    }

    pub fn signal(&self, signal: Signal) {
        for pid in self.family() {
            let _ = kill(pid, signal);
        }
    }
}

/// Assigns orphans to the steps whose leaders have exited. `lists` has each such leader with its step's orphans. An
/// orphan that is still in a leader's session belongs to that step. Any other orphan could be from any of the steps,
/// so all of them wait for it.
pub fn assign(strays: &[Pid], lists: Vec<(Pid, &mut Vec<Pid>)>, session: impl Fn(Pid) -> Option<Pid>) {
    let new = strays.iter().copied().filter(|pid| !lists.iter().any(|(_, list)| list.contains(pid)));
    let leader_of = |pid| session(pid).filter(|session| lists.iter().any(|(leader, _)| leader == session));
    let new: Vec<(Pid, Option<Pid>)> = new.map(|pid| (pid, leader_of(pid))).collect();
    for (leader, list) in lists {
        list.retain(|pid| strays.contains(pid));
        list.extend(new.iter().filter(|(_, own)| own.is_none_or(|own| own == leader)).map(|(pid, _)| *pid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_does_not_wait_for_or_kill_the_strays_of_one_that_ended_earlier() {
        let [gone, old, new] = [10, 11, 12].map(Pid::from_raw);
        let (mut earlier, mut later) = (vec![gone, old], Vec::new());
        let [first, second, own] = [1, 2, 13].map(Pid::from_raw);
        let session = |pid| (pid == own).then_some(first);
        assign(&[old, new, own], vec![(first, &mut earlier), (second, &mut later)], session);
        assert_eq!((earlier, later), (vec![old, new, own], vec![new]));
    }
}
