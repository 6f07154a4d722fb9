//! The policies that say which node gets which block.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::blocks::{BlockSet, block_count};
use crate::units::Bytes;

/// A dataset is put on at most this many nodes, which also limits its copies.
pub const MOST_NODES_PER_DATASET: u32 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BlockPolicy {
    /// All blocks are on one node.
    Local,
    /// The nodes take a block each, in turn.
    #[default]
    RoundRobin,
    /// Each node has one stretch of consecutive blocks.
    Buckets,
    /// A hash of the dataset's name and the block's number chooses the node.
    Hash,
}

impl BlockPolicy {
    pub const ALL: [Self; 4] = [Self::Local, Self::RoundRobin, Self::Buckets, Self::Hash];

    /// Returns the blocks for each of so many nodes. A block's further copies are on the nodes that follow its first
    /// node. There must be at least as many nodes as copies, and at least one.
    pub fn lay_out(self, name: &str, size: Bytes, copies: u32, nodes: u32) -> Vec<BlockSet> {
        let (mut shares, blocks) = (vec![BlockSet::default(); nodes as usize], block_count(size));
        for block in 0..blocks {
            let first = match self {
                Self::Local => 0,
                Self::RoundRobin => block,
                Self::Buckets => block * nodes.min(blocks) / blocks,
                Self::Hash => hash_of(name, block),
            };
            for copy in 0..copies {
                shares[((first % nodes + copy) % nodes) as usize].insert(block);
            }
        }
        shares
    }
}

fn hash_of(name: &str, block: u32) -> u32 {
    let hash = blake3::Hasher::new().update(&block.to_le_bytes()).update(name.as_bytes()).finalize();
    let [first, second, third, fourth, ..] = *hash.as_bytes();
    u32::from_le_bytes([first, second, third, fourth])
}

impl fmt::Display for BlockPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::RoundRobin => "round-robin",
            Self::Buckets => "buckets",
            Self::Hash => "hash",
        })
    }
}

impl FromStr for BlockPolicy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|policy| policy.to_string() == text);
        found.ok_or_else(|| format!("`{text}` is not a policy. Use local, round-robin, buckets or hash"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(policy: BlockPolicy, count: u64, copies: u32) -> Vec<Vec<u32>> {
        let shares = policy.lay_out("reads", Bytes::mib(2 * count), copies, 3);
        shares.iter().map(|share| share.iter().collect()).collect()
    }

    #[test]
    fn each_policy_has_its_own_pattern() {
        assert_eq!(blocks(BlockPolicy::Local, 3, 2), [vec![0, 1, 2], vec![0, 1, 2], vec![]]);
        assert_eq!(blocks(BlockPolicy::RoundRobin, 7, 1), [vec![0, 3, 6], vec![1, 4], vec![2, 5]]);
        assert_eq!(blocks(BlockPolicy::Buckets, 7, 1), [vec![0, 1, 2], vec![3, 4], vec![5, 6]]);
        let hashed = blocks(BlockPolicy::Hash, 3000, 1);
        assert!(hashed.iter().all(|share| (900..1100).contains(&share.len())));
        assert_ne!(hashed, blocks(BlockPolicy::RoundRobin, 3000, 1));
    }

    #[test]
    fn every_block_is_on_as_many_different_nodes_as_it_has_copies() {
        for (policy, count, copies) in BlockPolicy::ALL
            .into_iter()
            .flat_map(|policy| [(policy, 0, 3), (policy, 1, 2), (policy, 2, 1), (policy, 70, 2)])
        {
            let all = blocks(policy, count, copies).concat();
            for block in 0..block_count(Bytes::mib(2 * count)) {
                assert_eq!(all.iter().filter(|other| **other == block).count(), copies as usize, "{policy}");
            }
        }
    }
}
