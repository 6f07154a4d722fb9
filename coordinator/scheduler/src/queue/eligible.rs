//! The nodes that the tasks of one ready queue may use.

use std::collections::BTreeSet;

use highwater_common::api::NodeState;
use highwater_common::units::{Bytes, Cpus};

use crate::amount::Amount;
use crate::cluster::{Cluster, NodeIndex};
use crate::constraint::{Affinity, Constraint};
use crate::kinds::{NodeSizes, SizeFront};

/// This is worked out again whenever the cluster's shape changes.
#[derive(Debug, Default)]
pub struct EligibleNodes {
    /// The eligible nodes that are not withdrawn.
    pub nodes: Vec<NodeIndex>,
    pub withdrawn: Vec<NodeIndex>,
    /// These sizes include the withdrawn nodes, so that a drain makes a task wait rather than run with too little.
    pub sizes: NodeSizes,
    /// Whether a Slurm allocation could serve too. If so, `sizes` includes the largest allocation.
    pub may_be_allocated: bool,
    /// Whether any of the nodes can pause an attempt, which takes a cgroup.
    pub can_pause: bool,
    largest_in_service: SizeFront,
}

/// Lists the nodes that are not down, and that a constraint and an affinity both allow.
pub(super) fn allowed_nodes(
    constraint: &Constraint,
    affinity: &Affinity,
    cluster: &Cluster,
) -> Vec<NodeIndex> {
    let names = match affinity {
        Affinity::Anywhere if constraint.nodes.is_empty() => None,
        Affinity::Anywhere => Some(&constraint.nodes[..]),
        Affinity::Among(names) => Some(&names[..]),
        Affinity::At(home) => Some(std::slice::from_ref(home)),
    };
    let mut nodes: Vec<NodeIndex> = match names {
        None => cluster.all().map(|(index, _)| index).collect(),
        Some(names) => {
            Vec::from_iter(BTreeSet::from_iter(names.iter().filter_map(|name| cluster.find(name))))
        }
    };
    nodes.retain(|index| {
        let node = &cluster[*index];
        node.state != NodeState::Down && constraint.allows(node.name(), node.capacity())
    });
    nodes
}

impl EligibleNodes {
    /// `scratch_on` gives what the run's scratch takes of a node. `allocation` is the largest Slurm allocation, if one
    /// could serve.
    pub(super) fn new(
        allowed: &[NodeIndex],
        allocation: Option<&Amount>,
        cluster: &Cluster,
        scratch_on: impl Fn(NodeIndex) -> Bytes,
    ) -> Self {
        let (withdrawn, nodes): (Vec<NodeIndex>, Vec<NodeIndex>) =
            allowed.iter().partition(|node| cluster[**node].is_withdrawn());
        let size_of = |node: &NodeIndex| {
            let capacity = cluster[*node].capacity();
            (capacity.memory - scratch_on(*node), capacity.cpus)
        };
        let unloaded =
            allowed.iter().map(|node| cluster[*node].record.offer.whole_memory() - scratch_on(*node));
        // Allocations are cut to fit their tasks, so only the largest possible one says how much memory goes with a
        // cpu.
        let typical = (allowed.iter().map(|node| &cluster[*node]))
            .filter(|node| allocation.is_none() || node.ends_at.is_none())
            .map(|node| node.capacity())
            .chain(allocation);
        let allocated_size = allocation.map(|largest| (largest.memory, largest.cpus));
        let lasting = nodes.iter().filter(|node| allocation.is_none() || cluster[**node].ends_at.is_none());
        let sizes = NodeSizes {
            for_learned_cpus: SizeFront::usual(lasting.map(size_of).chain(allocated_size)),
            largest: SizeFront::new(allowed.iter().map(size_of).chain(allocated_size)),
            most_memory_unloaded: unloaded.chain(allocation.map(|largest| largest.memory)).max(),
            memory_per_cpu: typical
                .map(|size| size.memory.as_f64() / size.cpus.as_f64())
                .fold(f64::INFINITY, f64::min),
            total_cpus: allowed.iter().fold(Cpus::ZERO, |total, node| total + cluster[*node].capacity().cpus),
        };
        let largest_in_service = SizeFront::new(nodes.iter().map(size_of));
        let can_pause = nodes.iter().any(|node| cluster[*node].can_pause());
        Self {
            nodes,
            withdrawn,
            sizes,
            may_be_allocated: allocation.is_some(),
            can_pause,
            largest_in_service,
        }
    }

    /// Whether any node that is not withdrawn is large enough for this amount.
    pub fn can_hold(&self, amount: &Amount) -> bool {
        amount.cpus <= self.largest_in_service.most_cpus(amount.memory)
    }
}
