//! How fast each node is, from how long tasks of any kind took there against what was expected.

use std::collections::BTreeMap;

use highwater_common::ids::NodeName;

/// A node is taken to have had this many runs at the common speed, so that one odd run moves it little.
const PRIOR_RUNS: f64 = 2.0;
/// A node's speed rests on about this many of its latest runs.
const MEMORY_RUNS: f64 = 20.0;

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    slowness: f64,
    runs: f64,
}

#[derive(Clone, Debug, Default)]
pub struct NodeSpeeds {
    nodes: BTreeMap<NodeName, Node>,
    total_slowness: f64,
}

impl NodeSpeeds {
    /// The log of how many times longer a task takes there than on the mean node. Zero for an unknown node.
    pub fn slowness(&self, name: &NodeName) -> f64 {
        self.nodes.get(name).map_or(0.0, |node| node.slowness - self.mean())
    }

    fn mean(&self) -> f64 {
        self.total_slowness / self.nodes.len().max(1) as f64
    }

    /// `error` is the log of how many times longer a task took than was expected on that node.
    pub fn correct(&mut self, name: &NodeName, error: f64) {
        let node = self.entry(name);
        node.runs = (node.runs + 1.0).min(MEMORY_RUNS);
        let change = error / (node.runs + PRIOR_RUNS);
        node.slowness += change;
        self.total_slowness += change;
    }

    /// Takes over the nodes that it does not know yet.
    pub fn absorb(&mut self, other: &Self) {
        let mean = self.mean();
        for (name, node) in &other.nodes {
            if !self.nodes.contains_key(name) {
                let slowness = mean + other.slowness(name);
                self.nodes.insert(name.clone(), Node { slowness, ..*node });
                self.total_slowness += slowness;
            }
        }
    }

    fn entry(&mut self, name: &NodeName) -> &mut Node {
        let mean = self.mean();
        self.nodes.entry(name.clone()).or_insert_with(|| {
            self.total_slowness += mean;
            Node { slowness: mean, runs: 0.0 }
        })
    }
}
