//! Keeps the memory that the node offers in step with orphaned shmem and with the load of other processes.

use std::collections::HashMap;
use std::mem;
use std::time::Instant;

use highwater_common::link::Launch;
use highwater_common::units::Bytes;

use crate::cgroup::Location;
use crate::cgroup::Parent;
use crate::launcher::orphaned_shmem::NOTABLE;
use crate::launcher::outside_load::{Reading, SHORT};
use crate::launcher::state::Launcher;
use crate::proc;
use crate::protocol::Event;

/// Datasets may take all of a node's memory, but even a cgroup without processes has some memory of the kernel's.
const LEAST_LIMIT: Bytes = Bytes::mib(4);

impl Launcher {
    /// Call it when an attempt has left the ledger. What the attempt left in tmpfs comes off the offer before its
    /// result is sent, as far as the kernel has counted it.
    pub fn note_orphaned_shmem(&mut self, launch: &Launch) {
        let mut left = self.orphaned_shmem.expected.remove(&launch.attempt).unwrap_or_default();
        // Read only the pool's count, since the kernel updates each cgroup's counts at a different time.
        let scratch = launch.scratch.and_then(|_| self.scratches.get(&launch.attempt.run));
        if let Some((tree, scratch)) = self.tree.as_ref().zip(scratch) {
            left = left.min(tree.shmem_in(Parent::Scratch(launch.attempt.run)) - scratch.size);
        }
        self.orphaned_shmem.add_unmeasured(left);
        if left >= NOTABLE {
            self.measure_orphaned_shmem();
        }
    }

    /// The charges of a removed cgroup stay in its ancestors' counts. The orphaned shmem is therefore the node's
    /// shmem, less that of the running steps and less what fits in the scratches.
    pub fn measure_orphaned_shmem(&mut self) {
        let most = self.orphaned_shmem.measured + mem::take(&mut self.orphaned_shmem.unmeasured);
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
            // Read the total again, since shmem that was freed between the reads would look orphaned.
            let total = if total >= NOTABLE { total.min(tree.shmem()) } else { total };
            self.orphaned_shmem.measured = (total - accounted.values().copied().sum()).min(most);
            if self.orphaned_shmem.uncertain_until.is_some_and(|until| Instant::now() < until) {
                self.orphaned_shmem.unmeasured = most - self.orphaned_shmem.measured;
            }
            tree.allow_for_orphaned_shmem(self.orphaned_shmem.notable(), |parent| {
                accounted.get(&parent).copied().unwrap_or_default()
            });
        }
        self.fit_capacity();
    }

    pub fn memory_on_offer(&self) -> Bytes {
        self.settings.memory - self.orphaned_shmem.notable() - self.outside.load.withheld
    }

    pub fn fit_capacity(&mut self) {
        let memory = self.memory_on_offer();
        // The coordinator takes the datasets off the offer itself, since it knows of them first.
        let for_attempts = memory - self.datasets.reserved();
        if mem::take(&mut self.outside.is_unreported) || for_attempts != self.ledger.capacity() {
            let (ledger, mut caps) = self.ledger_and_caps();
            ledger.set_capacity(for_attempts, &mut caps);
            self.peer.send(&Event::Memory(memory, self.outside.load));
        }
        // Attempts from before a restart with less memory keep what they were promised.
        let promised = self.ledger.capped() - (for_attempts + self.outside.load.withheld);
        let limit = (self.settings.memory - self.datasets.reserved()).max(LEAST_LIMIT) + promised;
        if let Some(Err(error)) = self.tree.as_mut().map(|tree| tree.limit_node(limit)) {
            self.peer.send(&Event::Warning(format!("the node's cap is not {limit}: {error}")));
        }
    }

    pub fn measure_outside_load(&mut self) {
        // Inside a task, that is the job of the task's own node.
        if self.settings.is_in_task {
            return;
        }
        let Some(on_machine) = proc::available_memory() else { return };
        let available =
            on_machine.min(self.outside.cgroup.as_ref().and_then(Location::headroom).unwrap_or(Bytes::MAX));
        let capacity = self.settings.memory - self.orphaned_shmem.notable() - self.datasets.reserved();
        let ours = self.ledger.entries().iter().map(|entry| entry.used).sum();
        let pressure =
            (available < capacity.times(SHORT)).then(proc::memory_pressure).flatten().unwrap_or(0.0);
        self.outside.note(Reading { capacity, ours, available, pressure });
    }
}
