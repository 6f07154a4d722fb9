//! Sizes and watches the JVMs of one attempt from outside, however they were started.

mod counters;
mod discovery;
mod live_set;
mod options;
mod tally;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::link::{AttemptResult, Launch};
use highwater_common::units::Bytes;
use nix::unistd::Pid;
use uuid::Uuid;

use self::discovery::{CounterFile, Search};
pub use self::options::{MARK_VARIABLE, OPTIONS_VARIABLE};
use self::tally::{Heap, Tally};
use crate::proc;

/// A JVM refreshes its counters this often.
pub const SAMPLE: Duration = Duration::from_millis(50);
/// Even the smallest JVM needs more, so one cannot start without a change of this much.
pub const SMALLEST: Bytes = Bytes::mib(4);
/// Any more of one attempt's JVMs at a time count only by their pages.
const MOST_WATCHED: usize = 16;

#[derive(Debug)]
struct Jvm {
    pid: Pid,
    file: CounterFile,
    found: Instant,
    heap: Heap,
}

#[derive(Debug)]
pub struct Jvms {
    /// In /tmp, where any JVM can write: it keeps its counters there too.
    mark: PathBuf,
    running: Vec<Jvm>,
    search: Search,
    /// The attempt's need at the last search.
    searched_at: Bytes,
    tally: Tally,
}

impl Jvms {
    pub fn new(memory: Bytes) -> Self {
        Self {
            mark: format!("/tmp/highwater-{}.heap", Uuid::new_v4().simple()).into(),
            running: Vec::new(),
            search: Search::default(),
            searched_at: Bytes::ZERO,
            tally: Tally::new(memory),
        }
    }

    pub fn mark(&self) -> &Path {
        &self.mark
    }

    pub fn options(&self) -> String {
        options::for_memory(self.tally.memory)
    }

    pub fn in_heaps(&self) -> Bytes {
        self.running.iter().map(|jvm| jvm.heap.last.used).sum()
    }

    pub fn any_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// `need` is the whole attempt's. Says whether a JVM has just ended for want of heap.
    pub fn sample(&mut self, need: Bytes, processes: impl FnOnce() -> Vec<Pid>, now: Instant) -> bool {
        if need.0.abs_diff(self.searched_at.0) >= SMALLEST.0 && self.running.len() < MOST_WATCHED {
            self.searched_at = need;
            let mut unknown = processes();
            unknown.retain(|pid| self.running.iter().all(|jvm| jvm.pid != *pid));
            let found = self.search.among(unknown).into_iter().take(MOST_WATCHED);
            self.running.extend(found.map(|(pid, file)| Jvm {
                pid,
                file,
                found: now,
                heap: Heap::default(),
            }));
        }
        let (mut in_heap, count) = (None, self.running.len());
        self.running.retain_mut(|jvm| {
            jvm.file.read().into_iter().for_each(|counters| jvm.heap.add(counters));
            let resident = proc::resident(jvm.pid).map(|resident| resident.need);
            if self.tally.is_ours(&jvm.heap) {
                // One that is exiting no longer shows its pages, but `need` has them until they are freed.
                in_heap = in_heap.max(Some(resident.map_or(need, |resident| jvm.heap.part_of(resident))));
            }
            let is_gone = resident.is_none() && !Path::new(&format!("/proc/{}", jvm.pid)).exists();
            if is_gone {
                self.tally.add_ended(&jvm.heap, now - jvm.found);
                self.searched_at = Bytes::ZERO;
            }
            !is_gone
        });
        self.tally.add_sample(need, in_heap);
        self.running.len() < count && self.mark.exists()
    }

    /// Once no process of the attempt is left.
    pub fn complete(mut self, result: &mut AttemptResult, launch: &Launch, log: &str, now: Instant) {
        for mut jvm in self.running {
            jvm.file.read().into_iter().for_each(|counters| jvm.heap.add(counters));
            self.tally.add_ended(&jvm.heap, now - jvm.found);
        }
        self.tally.complete(result, launch, std::fs::remove_file(&self.mark).is_ok(), log);
    }
}
