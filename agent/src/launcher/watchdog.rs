//! Finds and measures an attempt's processes through `/proc`, for a node that has no cgroup.
//!
//! Each leader is a subreaper, so while it lives all of its attempt is among its descendants. When it
//! exits they fall to the launcher, which is one too.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::units::Bytes;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::peak::Sample;
use crate::proc::{self, Resident};

/// If no more than this lies outside the largest process's private memory, sharing cannot make much difference.
const SLIGHT: Bytes = Bytes::mib(8);
/// Reading proportional sizes takes about 16 ms for each GiB. This holds it to a twentieth of the time.
const PAUSE_PER_MIB: Duration = Duration::from_micros(320);

#[derive(Debug)]
pub struct Watched {
    /// `None` once it has been reaped, when its pid may be another's.
    leader: Option<Pid>,
    pub strays: Vec<Pid>,
    processes: usize,
    proportional: Option<Proportional>,
    scratch: Option<PathBuf>,
    /// The machine's count at the first sample.
    in_huge_pages: Option<Bytes>,
}

/// The last reading that divided shared pages among their users.
#[derive(Clone, Copy, Debug)]
struct Proportional {
    need: Bytes,
    /// The plain sum at that time.
    sum: Bytes,
    stale_at: Instant,
}

fn sum(residents: &[Resident]) -> Bytes {
    residents.iter().map(|resident| resident.need).sum()
}

impl Watched {
    pub fn new(leader: Pid, scratch: Option<&Path>) -> Self {
        let scratch = scratch.map(Into::into);
        Self {
            leader: Some(leader),
            strays: Vec::new(),
            processes: 1,
            proportional: None,
            scratch,
            in_huge_pages: None,
        }
    }

    /// For when it has been reaped.
    pub fn forget_leader(&mut self) {
        self.leader = None;
    }

    /// Returns the most that it can have faulted in as huge pages, each of which counts as a single fault.
    pub fn on_exit(&self) -> Bytes {
        let since = |before| Some(proc::faulted_in_huge_pages()? - before);
        self.in_huge_pages.and_then(since).unwrap_or_default()
    }

    pub fn processes(&self) -> usize {
        self.processes
    }

    fn mapped_scratch(&self, pid: Pid, resident: Resident) -> Bytes {
        let folder = self.scratch.as_ref().filter(|_| resident.shared > Bytes::ZERO);
        folder.map_or(Bytes::ZERO, |folder| proc::mapped_from(pid, folder, resident.shared))
    }

    /// Its scratch is as any other file that it maps.
    fn resident(&self, pid: Pid) -> Option<Resident> {
        let resident = proc::resident(pid)?;
        let in_scratch = self.mapped_scratch(pid, resident).min(resident.shared);
        Some(Resident {
            need: resident.need - in_scratch,
            shared: resident.shared - in_scratch,
            mapped_files: resident.mapped_files + in_scratch,
            ..resident
        })
    }

    fn measure(&self, processes: &[Pid]) -> Vec<Resident> {
        processes.iter().filter_map(|pid| self.resident(*pid)).collect()
    }

    /// All that it has written, wherever to. `None` after its leader's exit.
    pub fn written(&self) -> Option<Bytes> {
        Some(proc::family(self.leader?).into_iter().filter_map(proc::written).sum())
    }

    /// Its need is above `cap` only if that is certain.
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
        // A setuid program does not show its mappings.
        let each = |pid: &Pid| {
            let resident = self.scratch.as_ref().and_then(|_| proc::resident(*pid));
            let spared = resident.map_or(Bytes::ZERO, |resident| self.mapped_scratch(*pid, resident));
            proc::proportional_need(*pid, spared).or_else(|| Some(self.resident(*pid)?.need))
        };
        let total: Bytes = family.iter().filter_map(each).sum();
        let after = self.measure(family);
        let locked_files = after.iter().map(|resident| resident.locked_files).max().unwrap_or_default();
        // A process that exits or calls exec meanwhile leaves its part of shared pages to be counted again.
        let need = total + locked_files - (before - sum(&after));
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

/// The launcher's children that lead no attempt.
pub fn strays(leaders: &[Pid]) -> Vec<Pid> {
    proc::children(Pid::this()).into_iter().filter(|child| !leaders.contains(child)).collect()
}

/// Updates the lists of the attempts whose leaders have exited, each given with its leader. A stray that is still
/// in a leader's session is that attempt's. Nothing says where any other came from, so they all wait for it.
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
