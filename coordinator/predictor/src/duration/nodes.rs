//! Learns how fast each node is, by comparing the durations of all kinds of task there with their forecasts.

use std::collections::BTreeMap;

use highwater_common::ids::NodeName;

/// The prior: each node counts as having had this many runs at the mean speed, so one outlier moves it little.
const PRIOR_RUNS: f64 = 2.0;
/// A node's speed is averaged over about this many of its latest runs.
const AVERAGED_RUNS: f64 = 20.0;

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
    /// Returns the log of how many times longer a task takes on this node than on the mean node. It is zero for an
    /// unknown node.
    pub fn slowness(&self, name: &NodeName) -> f64 {
        self.nodes.get(name).map_or(0.0, |node| node.slowness - self.mean())
    }

    fn mean(&self) -> f64 {
        self.total_slowness / self.nodes.len().max(1) as f64
    }

    /// Updates a node's speed. `error` is the log of the ratio of a task's duration there to its forecast.
    pub fn correct(&mut self, name: &NodeName, error: f64) {
        let node = self.entry(name);
        node.runs = (node.runs + 1.0).min(AVERAGED_RUNS);
        let change = error / (node.runs + PRIOR_RUNS);
        node.slowness += change;
        self.total_slowness += change;
    }

    /// Copies from `other` the nodes that are not known here.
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
