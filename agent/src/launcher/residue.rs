//! Takes what ended attempts have left in tmpfs off the node's offer.

use std::collections::HashMap;
use std::mem;
use std::time::{Duration, Instant};

use highwater_common::ids::AttemptId;
use highwater_common::link::Launch;
use highwater_common::units::Bytes;

use super::Launcher;
use super::monitor::NOTABLE;
use crate::cgroup::Parent;
use crate::protocol::Event;

/// A cgroup's `memory.stat` may miss what its children did until the kernel's next flush, which comes every 2 s.
const COUNTS_LAG: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Residue {
    /// The shmem that ended attempts left charged to the node, and that no scratch covers, at the last survey.
    surveyed: Bytes,
    /// The most that can have been added to it since.
    unsurveyed: Bytes,
    /// Until then a survey that finds less than that may be wrong.
    doubted_until: Option<Instant>,
    /// What the attempts that are being concluded may leave.
    expected: HashMap<AttemptId, Bytes>,
}

impl Residue {
    pub fn expect(&mut self, attempt: AttemptId, most: Bytes) {
        *self.expected.entry(attempt).or_default() += most;
    }

    pub fn suspect(&mut self, most: Bytes) {
        self.unsurveyed += most;
        if most >= NOTABLE {
            self.doubted_until = Some(Instant::now() + COUNTS_LAG);
        }
    }

    /// In whole MiB, so that the offer does not flicker.
    pub fn notable(&self) -> Bytes {
        Bytes::mib(self.surveyed.0 >> 20)
    }
}

impl Launcher {
    /// An attempt has left the ledger. What it left in tmpfs comes off the offer before its result is sent,
    /// as far as the kernel has counted it.
    pub(super) fn note_residue(&mut self, launch: &Launch) {
        let mut left = self.residue.expected.remove(&launch.attempt).unwrap_or_default();
        // Read from the pool alone, since the kernel brings each cgroup's counts up to date at its own time.
        let scratch = launch.scratch.and_then(|_| self.scratches.get(&launch.attempt.run));
        if let Some((tree, scratch)) = self.tree.as_ref().zip(scratch) {
            left = left.min(tree.shmem_in(Parent::Scratch(launch.attempt.run)) - scratch.size);
        }
        self.residue.suspect(left);
        if left >= NOTABLE {
            self.survey_residue();
        }
    }

    /// The charges of a removed cgroup stay in its ancestors' counts, so the residue is the node's shmem
    /// less that of the running steps, and less what fits in the scratches.
    pub(super) fn survey_residue(&mut self) {
        let most = self.residue.surveyed + mem::take(&mut self.residue.unsurveyed);
        if let Some(tree) = self.tree.as_mut().filter(|_| most > Bytes::ZERO) {
            let total = tree.shmem();
            let (mut accounted, mut own) = (HashMap::<Parent, Bytes>::new(), HashMap::<Parent, Bytes>::new());
            for running in self.running.values_mut().filter(|_| total >= NOTABLE) {
                let stat = running.meter.cgroup().and_then(|cgroup| cgroup.stat());
                *accounted.entry(running.parent).or_default() += stat.map_or(Bytes::ZERO, |stat| stat.shmem);
                *own.entry(running.parent).or_default() += running.meter.own_shmem();
            }
            for (run, scratch) in &self.scratches {
                let pool = Parent::Scratch(*run);
                let room = scratch.size + own.get(&pool).copied().unwrap_or_default();
                let covered = tree.shmem_in(pool).min(room);
                let running = accounted.entry(pool).or_default();
                *running = covered.max(*running);
            }
            // What was freed between the reads would look like residue.
            let total = if total >= NOTABLE { total.min(tree.shmem()) } else { total };
            self.residue.surveyed = (total - accounted.values().copied().sum()).min(most);
            if self.residue.doubted_until.is_some_and(|until| Instant::now() < until) {
                self.residue.unsurveyed = most - self.residue.surveyed;
            }
            tree.allow_for_residue(self.residue.notable(), |parent| {
                accounted.get(&parent).copied().unwrap_or_default()
            });
        }
        self.fit_capacity();
    }

    pub(super) fn memory_on_offer(&self) -> Bytes {
        self.settings.memory - self.residue.notable() - self.outside.load.withheld
    }

    pub(super) fn fit_capacity(&mut self) {
        let memory = self.memory_on_offer();
        if mem::take(&mut self.outside.is_news) || memory != self.ledger.capacity() {
            let (ledger, mut kernel) = self.ledger_and_kernel();
            ledger.set_capacity(memory, &mut kernel);
            self.peer.send(&Event::Memory(memory, self.outside.load));
        }
        // Attempts from before a restart with less memory keep what they were promised.
        let limit = self.settings.memory + (self.ledger.capped() - (memory + self.outside.load.withheld));
        if let Some(Err(error)) = self.tree.as_mut().map(|tree| tree.limit_node(limit)) {
            self.peer.send(&Event::Warning(format!("the node's cap is not {limit}: {error}")));
        }
    }
}
