//! All nodes, indexed so that finding room does not mean looking at each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use highwater_common::api::NodeState;
use highwater_common::ids::NodeName;
use highwater_common::units::{Bytes, Cpus};

use crate::node::Node;

/// Nodes are never removed, so this stays valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeIndex(usize);

#[derive(Debug, Default)]
pub struct Cluster {
    nodes: Vec<Node>,
    by_name: BTreeMap<NodeName, NodeIndex>,
    /// The nodes that take work and have cpu to spare, by free memory.
    open: BTreeSet<(Bytes, std::cmp::Reverse<NodeIndex>)>,
    awaited: usize,
    /// Rises when a node comes, goes or changes its capacity.
    shape: u64,
    /// The nodes on which room has come free since the last dispatch.
    pub freed: BTreeSet<NodeIndex>,
}

impl Cluster {
    pub fn add(&mut self, node: Node) -> NodeIndex {
        let index = NodeIndex(self.nodes.len());
        self.by_name.insert(node.name().clone(), index);
        self.nodes.push(node);
        self.enter(index);
        self.reshaped();
        index
    }

    /// The one way to change a node, which keeps the indexes true.
    pub fn update<T>(&mut self, index: NodeIndex, change: impl FnOnce(&mut Node) -> T) -> T {
        let node = &mut self.nodes[index.0];
        self.open.remove(&(node.pool.free().memory, std::cmp::Reverse(index)));
        self.awaited -= usize::from(node.state == NodeState::Awaited);
        let result = change(node);
        self.enter(index);
        result
    }

    fn enter(&mut self, index: NodeIndex) {
        let node = &self.nodes[index.0];
        self.awaited += usize::from(node.state == NodeState::Awaited);
        if node.takes_work() && node.pool.free().cpus > Cpus::ZERO {
            self.open.insert((node.pool.free().memory, std::cmp::Reverse(index)));
        }
    }

    pub fn reshaped(&mut self) {
        self.shape += 1;
    }

    pub fn shape(&self) -> u64 {
        self.shape
    }

    pub fn find(&self, name: &NodeName) -> Option<NodeIndex> {
        self.by_name.get(name).copied()
    }

    /// In order of name.
    pub fn all(&self) -> impl Iterator<Item = (NodeIndex, &Node)> {
        self.by_name.values().map(|index| (*index, &self[*index]))
    }

    /// The nodes that are up, or may be.
    pub fn present(&self) -> impl Iterator<Item = (NodeIndex, &Node)> {
        self.all().filter(|(_, node)| node.state != NodeState::Down)
    }

    /// Whether a node may yet report attempts from before a restart.
    pub fn awaits_nodes(&self) -> bool {
        self.awaited > 0
    }

    pub fn is_full(&self) -> bool {
        self.open.is_empty()
    }

    /// The emptiest first: that spreads the load, and leaves learned tasks the most to borrow.
    pub fn with_free(&self, memory: Bytes) -> impl Iterator<Item = NodeIndex> {
        self.open.iter().rev().take_while(move |(free, _)| *free >= memory).map(|(_, index)| index.0)
    }
}

impl Index<NodeIndex> for Cluster {
    type Output = Node;
    fn index(&self, index: NodeIndex) -> &Node {
        &self.nodes[index.0]
    }
}
