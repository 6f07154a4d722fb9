//! What limits the size of a task: the nodes that it may use, and its run's bounds.

use highwater_common::units::{Bytes, Cpus};

use crate::amount::Amount;

/// Of some nodes' sizes, those that no other node matches in both memory and cpus. They are sorted by falling
/// memory, and so by rising cpus.
#[derive(Debug, Default)]
pub struct SizeFront(Vec<(Bytes, Cpus)>);

impl SizeFront {
    pub fn new(sizes: impl Iterator<Item = (Bytes, Cpus)>) -> Self {
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_unstable_by(|one, other| other.cmp(one));
        sizes.dedup_by(|(_, cpus), (_, cpus_of_larger)| cpus <= cpus_of_larger);
        Self(sizes)
    }

    /// Like [`Self::new`], but no node counts as having more cpus than those that have nine tenths of all the cpus.
    /// A task that is fitted to these sizes is not kept to a few large nodes while many smaller ones are idle.
    pub fn usual(sizes: impl Iterator<Item = (Bytes, Cpus)>) -> Self {
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_unstable_by_key(|(_, cpus)| *cpus);
        let tenth = sizes.iter().map(|(_, cpus)| cpus.millis()).sum::<u64>() / 10;
        let mut so_far = 0;
        let usual = sizes.iter().map(|(_, cpus)| *cpus).find(|cpus| {
            so_far += cpus.millis();
            so_far > tenth
        });
        Self::new(sizes.iter().map(|&(memory, cpus)| (memory, cpus.min(usual.unwrap_or(cpus)))))
    }

    pub fn most_memory(&self) -> Option<Bytes> {
        self.0.first().map(|(memory, _)| *memory)
    }

    /// Returns the most cpus of any node that has this much memory.
    pub fn most_cpus(&self, memory: Bytes) -> Cpus {
        let large_enough = self.0.iter().take_while(|(has, _)| *has >= memory);
        large_enough.last().map_or(Cpus::ZERO, |(_, cpus)| *cpus)
    }
}

/// The sizes of the nodes that a task may use.
#[derive(Debug, Default)]
pub struct NodeSizes {
    /// What they offer now.
    pub largest: SizeFront,
    /// The most memory that any of them would offer if no other program used any.
    pub most_memory_unloaded: Option<Bytes>,
    /// The least memory per cpu that any of them has.
    pub memory_per_cpu: f64,
    pub total_cpus: Cpus,
    /// The sizes to which a learned number of cpus is fitted: see [`SizeFront::usual`].
    pub for_learned_cpus: SizeFront,
}

impl NodeSizes {
    /// Whether programs outside Highwater keep the largest node from offering all its memory.
    pub fn has_outside_load(&self) -> bool {
        self.largest.most_memory() < self.most_memory_unloaded
    }
}

#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub nodes: &'a NodeSizes,
    /// What the run's scratch will take of the task's node, if the task is the one that creates it.
    pub new_scratch: Bytes,
    /// The run's bounds, with cpus as the user counts them.
    pub bound: &'a Amount,
    /// What one of the run's cpus counts as on a node. It is less than one if the run oversubscribes.
    pub cpu_unit: Cpus,
}

impl Limits<'_> {
    /// Returns the most memory that one attempt can have, or `None` while there is no node for it.
    pub fn ceiling(&self) -> Option<Bytes> {
        let on_node = self.nodes.largest.most_memory()? - self.new_scratch;
        Some(on_node.min(self.bound.memory)).filter(|most| *most > Bytes::ZERO)
    }

    /// Returns the memory that goes with so many cpus, on a node and within the run's bounds.
    pub fn fair_share(&self, cpus: Cpus) -> Bytes {
        let usable_cpus = scaled(self.bound.cpus, self.cpu_unit).min(self.nodes.total_cpus);
        let per_cpu = self.nodes.memory_per_cpu.min(self.bound.memory.as_f64() / usable_cpus.as_f64());
        // It is rounded down, so that the shares of all the cpus fit together.
        Bytes::from_f64((per_cpu * cpus.as_f64()).floor()).max(Bytes(1))
    }
}

/// Converts cpus as the user counts them to cpus as they count on a node. Only zero becomes zero.
pub fn scaled(cpus: Cpus, unit: Cpus) -> Cpus {
    let least = cpus.millis().min(1);
    Cpus::from_millis((cpus.millis().saturating_mul(unit.millis()) / 1000).max(least))
}
