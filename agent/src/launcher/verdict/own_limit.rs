//! Recognises a program that stopped at a memory limit of its own.
//!
//! Node, DuckDB and others work out a limit of their own from their cgroup's cap when they start. They stop at that
//! limit with an error, however much could have been lent to them, so the kernel never kills them.

use std::fs;

use highwater_common::attempt::Outcome;
use highwater_common::link::AttemptResult;
use highwater_common::units::Bytes;
use nix::unistd::Pid;

/// What a program prints when it reaches its limit, and what then ran out.
const MESSAGES: [(&str, &str); 5] = [
    ("JavaScript heap out of memory", "Node's heap"),
    ("ERR_WORKER_OUT_OF_MEMORY", "Node's heap"),
    ("Out of Memory Error: ", "DuckDB's memory"),
    ("System.OutOfMemoryException", ".NET's heap"),
    // A JVM's own `-Xms` is above the heap that it was given.
    ("Initial heap size set to a larger value than the maximum heap size", "room for its Java heap"),
];
/// Node's heap is up to half its cap, so an abort with much less in use had another cause.
const FULL_HEAP_SHARE: f64 = 0.3;
/// Node needs more than this even with an almost empty heap, so a smaller step is not searched for it.
const FIRST_LOOK: Bytes = Bytes::mib(16);

/// The figures from which a step's programs could have worked out their own limits.
#[derive(Debug)]
pub struct OwnLimit {
    /// The memory that the step was told of in its environment.
    allowance: Bytes,
    /// The lowest limit that its cgroup has had. `None` under the watchdog, where a program sees no cap.
    lowest_cap: Option<Bytes>,
    has_run_node: bool,
    /// The need at which the step's processes are next searched for Node.
    look_at: Bytes,
}

impl OwnLimit {
    pub fn new(allowance: Bytes, cap: Option<Bytes>) -> Self {
        Self { allowance, lowest_cap: cap, has_run_node: false, look_at: FIRST_LOOK }
    }

    pub fn note_cap(&mut self, cap: Bytes) {
        self.lowest_cap = self.lowest_cap.map(|lowest| lowest.min(cap));
    }

    /// Looks for Node each time that the need has doubled, since its message may not reach the log.
    pub fn note_need(&mut self, need: Bytes, processes: impl FnOnce() -> Vec<Pid>) {
        if self.has_run_node || self.lowest_cap.is_none() || need < self.look_at {
            return;
        }
        self.look_at = need.times(2.0);
        let mut programs = processes().into_iter().flat_map(|pid| fs::read_link(format!("/proc/{pid}/exe")));
        self.has_run_node = programs.any(|program| program.ends_with("node") || program.ends_with("nodejs"));
    }

    /// Makes a failure `out_of_memory` if its exit status is one of `codes`, or the end of its log says so.
    pub fn judge(&self, result: &mut AttemptResult, codes: &[u8], log: &str) {
        // A shell exits with 128 plus the signal that ended its last command, unless it ran that command with `exec`.
        let status = result.exit_code.or(result.signal.map(|signal| 128 + signal));
        let has_filled_heap =
            self.lowest_cap.is_some_and(|cap| result.peak >= Some(cap.times(FULL_HEAP_SHARE)));
        let has_node_aborted = self.has_run_node && has_filled_heap && status == Some(128 + libc::SIGABRT);
        let named = MESSAGES.iter().find(|(message, _)| log.contains(message)).map(|(_, what)| *what);
        if let Some(code) = codes.iter().find(|code| status == Some(i32::from(**code))) {
            self.declare(result, format!("exited with status {code}, which is one of its `oom_exit_codes`"));
            result.memory_evidence.sized_for = Some(self.allowance);
        } else if let Some(what) = named.or(has_node_aborted.then_some("Node's heap")) {
            self.declare(result, format!("ran out of {what}"));
        }
    }

    pub fn declare(&self, result: &mut AttemptResult, reason: String) {
        result.outcome = Outcome::OutOfMemory;
        result.reason = Some(reason);
        // A loan that came after the start did not raise the program's own limit.
        result.cap = Some(self.allowance);
        result.memory_evidence.sized_for = self.lowest_cap.max(Some(self.allowance));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(limit: &OwnLimit, exit_code: i32, peak_mib: u64, log: &str) -> (Outcome, Option<u64>) {
        let (exit_code, peak) = (Some(exit_code), Some(Bytes::mib(peak_mib)));
        let mut result = AttemptResult { exit_code, peak, ..AttemptResult::unmeasured(Outcome::Failed, "") };
        limit.judge(&mut result, &[42], log);
        (result.outcome, result.memory_evidence.sized_for.map(|size| size.0 >> 20))
    }

    #[test]
    fn a_known_message_counts_against_the_lowest_cap_and_a_listed_status_against_the_allowance() {
        let mut limit = OwnLimit::new(Bytes::mib(100), Some(Bytes::mib(900)));
        [300, 800].into_iter().for_each(|cap| limit.note_cap(Bytes::mib(cap)));
        let duckdb = "OutOfMemoryException: Out of Memory Error: failed to allocate data of size 16.0 MiB";
        assert_eq!(judged(&limit, 1, 50, duckdb), (Outcome::OutOfMemory, Some(300)));
        assert_eq!(judged(&limit, 42, 50, ""), (Outcome::OutOfMemory, Some(100)));
        assert_eq!(judged(&limit, 1, 50, "MemoryError"), (Outcome::Failed, None));
    }

    #[test]
    fn an_abort_counts_only_for_node_with_a_full_heap() {
        let other = OwnLimit::new(Bytes::mib(100), Some(Bytes::mib(400)));
        assert_eq!(judged(&other, 134, 250, "").0, Outcome::Failed);
        let node = OwnLimit { has_run_node: true, ..other };
        assert_eq!(judged(&node, 134, 250, "").0, Outcome::OutOfMemory);
        assert_eq!(judged(&node, 134, 40, "").0, Outcome::Failed);
    }
}
