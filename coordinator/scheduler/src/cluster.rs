//! All nodes, indexed so that finding room does not mean looking at each.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use highwater_common::api::NodeState;
use highwater_common::ids::NodeName;
use highwater_common::units::{Bytes, Cpus};

use crate::amount::Amount;
use crate::demand::Supply;
use crate::node::Node;

/// It stays valid. A new node may take over that of a removed one, as if that had come back under another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeIndex(u32);

impl NodeIndex {
    fn at(position: usize) -> Self {
        Self(position.try_into().unwrap_or(u32::MAX))
    }

    fn position(self) -> usize {
        self.0 as usize
    }
}

type Spare = (Cpus, BTreeMap<String, u64>);

fn spare(node: &Node) -> Spare {
    (node.pool.free().cpus, node.pool.free().resources.clone())
}

#[derive(Debug, Default)]
pub struct Cluster {
    nodes: Vec<Node>,
    by_name: BTreeMap<NodeName, NodeIndex>,
    removed: Vec<NodeIndex>,
    /// Where further nodes can be allocated.
    pub supply: Option<Supply>,
    /// The nodes that take work and have cpu to spare: by their free cpus and resources, and then by memory.
    open: BTreeMap<Spare, BTreeSet<(Bytes, Reverse<NodeIndex>)>>,
    awaited: usize,
    /// Rises when a node comes, goes or changes its capacity.
    shape: u64,
    /// How many nodes have a pace other than 1.
    uneven: usize,
    /// Some node has something against it.
    pub has_risks: bool,
    /// The nodes on which room has come free since the last dispatch.
    pub freed: BTreeSet<NodeIndex>,
}

impl Cluster {
    pub fn add(&mut self, node: Node) -> NodeIndex {
        let index = self.removed.pop().unwrap_or(NodeIndex::at(self.nodes.len()));
        self.by_name.insert(node.name().clone(), index);
        match self.nodes.get_mut(index.position()) {
            Some(place) => *place = node,
            None => self.nodes.push(node),
        }
        self.enter(index);
        self.reshaped();
        index
    }

    /// For a node that is down, and has nothing on its books.
    pub fn remove(&mut self, index: NodeIndex) {
        let node = &self.nodes[index.position()];
        self.by_name.remove(node.name());
        self.uneven -= usize::from(node.pace != 1.0).min(self.uneven);
        self.removed.push(index);
    }

    /// The one way to change a node, which keeps the indexes true.
    pub fn update<T>(&mut self, index: NodeIndex, change: impl FnOnce(&mut Node) -> T) -> T {
        let node = &mut self.nodes[index.position()];
        if let Entry::Occupied(mut group) = self.open.entry(spare(node)) {
            group.get_mut().remove(&(node.pool.free().memory, Reverse(index)));
            if group.get().is_empty() {
                group.remove();
            }
        }
        self.awaited -= usize::from(node.state == NodeState::Awaited);
        let result = change(node);
        self.enter(index);
        result
    }

    fn enter(&mut self, index: NodeIndex) {
        let node = &self.nodes[index.position()];
        self.awaited += usize::from(node.state == NodeState::Awaited);
        if node.takes_work() && node.pool.free().cpus > Cpus::ZERO {
            self.open.entry(spare(node)).or_default().insert((node.pool.free().memory, Reverse(index)));
        }
    }

    /// Differences of less than about a tenth are taken for noise.
    pub fn set_pace(&mut self, index: NodeIndex, pace: f64) {
        let old = self.nodes[index.position()].pace;
        if pace.is_finite() && (pace / old).ln().abs() > 0.1 {
            self.uneven += usize::from(old == 1.0);
            self.nodes[index.position()].pace = pace;
        }
    }

    pub fn is_even(&self) -> bool {
        self.uneven == 0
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

    /// Those of the present nodes that are not withdrawn.
    pub fn usable(&self) -> impl Iterator<Item = (NodeIndex, &Node)> {
        self.present().filter(|(_, node)| !node.is_withdrawn())
    }

    /// Whether a node may yet report attempts from before a restart.
    pub fn awaits_nodes(&self) -> bool {
        self.awaited > 0
    }

    pub fn is_full(&self) -> bool {
        self.open.is_empty()
    }

    /// The nodes that have this much free, in groups. Each group has its emptiest first.
    pub fn with_free(&self, amount: &Amount) -> impl Iterator<Item = impl Iterator<Item = NodeIndex>> {
        let has_resources = |free: &BTreeMap<String, u64>| {
            amount.resources.iter().all(|(name, count)| free.get(name).is_some_and(|free| count <= free))
        };
        let groups = self.open.range((amount.cpus, BTreeMap::new())..);
        groups.filter(move |((_, free), _)| has_resources(free)).map(|(_, nodes)| {
            nodes.iter().rev().take_while(|(free, _)| *free >= amount.memory).map(|(_, index)| index.0)
        })
    }
}

impl Index<NodeIndex> for Cluster {
    type Output = Node;
    fn index(&self, index: NodeIndex) -> &Node {
        &self.nodes[index.position()]
    }
}
