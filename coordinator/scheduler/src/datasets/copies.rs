//! Keeps each block of a dataset at its number of copies, as nodes go down, are drained and come back.

use highwater_common::api::NodeState;
use highwater_common::datasets::{BlockPolicy, BlockSet, block_length};
use highwater_common::ids::NodeName;
use highwater_common::units::{Bytes, Time};

use super::dataset::{Dataset, count_copies, is_staying};
use super::placing::candidates;
use crate::cluster::Cluster;

/// Why some blocks cannot get all their copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shortage {
    Nodes,
    Memory,
}

/// A node that may get more blocks.
struct Taker<'a> {
    name: &'a NodeName,
    share: BlockSet,
    count: u32,
    free: Bytes,
}

impl Dataset {
    /// Takes the share from each node whose blocks all have enough copies elsewhere. Nodes that are down or drained
    /// go first, and then those with the fewest blocks.
    pub(super) fn give_up_surplus(&mut self, cluster: &Cluster) {
        let staying = self.holders().filter(|(node, _)| is_staying(cluster, node));
        let mut copies = count_copies(self.record.size, staying.map(|(_, blocks)| blocks));
        let counted_blocks = |node: &NodeName| {
            let held = self.held.get(node).filter(|_| is_staying(cluster, node));
            held.map(|held| held.blocks.clone()).unwrap_or_default()
        };
        let mut nodes: Vec<_> =
            self.record.shares.keys().map(|node| (counted_blocks(node), node.clone())).collect();
        nodes.sort_by_key(|(blocks, _)| blocks.count());
        for (own, node) in nodes {
            let has_enough = |block: u32| {
                copies
                    .get(block as usize)
                    .is_none_or(|count| count - u32::from(own.contains(block)) >= self.record.copies)
            };
            if self.record.shares[&node].iter().all(has_enough) {
                self.record.shares.remove(&node);
                for block in own.iter() {
                    if let Some(count) = copies.get_mut(block as usize) {
                        *count -= 1;
                    }
                }
            }
        }
    }

    /// Adds the blocks that lack copies to the shares of nodes that have room.
    pub(super) fn add_copies(&mut self, now: Time, cluster: &Cluster) -> Option<Shortage> {
        let (size, wanted) = (self.record.size, self.record.copies);
        let staying = self.record.shares.iter().filter(|(node, _)| is_staying(cluster, node));
        let copies = count_copies(size, staying.map(|(_, share)| share));
        if copies.iter().all(|count| *count >= wanted) {
            return None;
        }
        let mut takers = Vec::new();
        for (node, free) in candidates(now, cluster, wanted) {
            let share = self.record.shares.get(node.name()).cloned().unwrap_or_default();
            let free = if self.refusals.contains_key(node.name()) { Bytes::ZERO } else { free };
            takers.push(Taker { name: node.name(), count: share.count(), share, free });
        }
        let (mut shortage, is_local) = (None, self.record.policy == BlockPolicy::Local);
        for (block, count) in (0..).zip(copies) {
            let memory = Bytes(block_length(size, block) as u64).max(Bytes(1));
            for _ in count..wanted {
                let has_node = takers.iter().any(|taker| !taker.share.contains(block));
                let fitting =
                    takers.iter_mut().filter(|taker| !taker.share.contains(block) && memory <= taker.free);
                // Under `local` the blocks stay together. Under any other policy they are spread evenly.
                match fitting.min_by_key(|taker| if is_local { u32::MAX - taker.count } else { taker.count })
                {
                    Some(taker) => {
                        taker.share.insert(block);
                        taker.count += 1;
                        taker.free -= memory;
                    }
                    None => {
                        shortage =
                            shortage.max(Some(if has_node { Shortage::Memory } else { Shortage::Nodes }))
                    }
                }
            }
        }
        let used = takers.into_iter().filter(|taker| taker.count > 0);
        self.record.shares.extend(used.map(|taker| (taker.name.clone(), taker.share)));
        shortage
    }

    /// Whether the blocks that are missing could all come back with nodes that are down.
    pub(super) fn may_come_back(&self, cluster: &Cluster) -> bool {
        let is_down = |name: &NodeName| cluster.named(name).is_some_and(|node| node.state == NodeState::Down);
        let away = self.record.shares.iter().filter(|(node, _)| is_down(node));
        away.fold(self.missing(), |missing, (_, share)| missing.without(share)).is_empty()
    }
}
