//! Tracks orphaned shmem: files that ended attempts have left in tmpfs, which stay charged to the node.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use highwater_common::ids::AttemptId;
use highwater_common::units::Bytes;

/// Less orphaned shmem than this is ignored.
pub const NOTABLE: Bytes = Bytes::mib(1);
/// A cgroup's `memory.stat` may miss what its children did until the kernel's next flush, which comes every 2 s.
const COUNTS_LAG: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct OrphanedShmem {
    /// The shmem that ended attempts left charged to the node, and that no scratch covers, as last measured.
    pub measured: Bytes,
    /// The most that can have been added since that measurement.
    pub unmeasured: Bytes,
    /// Until this time, a measurement that finds less than expected may be wrong.
    pub uncertain_until: Option<Instant>,
    /// The shmem that the attempts which are being finalized may leave.
    pub expected: HashMap<AttemptId, Bytes>,
}

impl OrphanedShmem {
    pub fn expect(&mut self, attempt: AttemptId, most: Bytes) {
        *self.expected.entry(attempt).or_default() += most;
    }

    pub fn add_unmeasured(&mut self, most: Bytes) {
        self.unmeasured += most;
        if most >= NOTABLE {
            self.uncertain_until = Some(Instant::now() + COUNTS_LAG);
        }
    }

    /// Returns the measured amount in whole MiB, so that the offer does not flicker.
    pub fn notable(&self) -> Bytes {
        Bytes::mib(self.measured.0 >> 20)
    }
}
