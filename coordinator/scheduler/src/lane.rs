//! The queue of a run's tasks that may use the same nodes. Tasks that wait for other nodes are in other
//! lanes, so however many they are, they hide none of these.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::{NodeName, TaskId};
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::TaskView;

use crate::amount::Amount;
use crate::cluster::{Cluster, NodeIndex};
use crate::scratch::Scratch;

/// The least goes first: the highest upward rank, and then the file's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority {
    pub rank: Reverse<Duration>,
    pub task: TaskId,
}

/// What narrows a task's choice of nodes, besides memory and cpus.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Constraint {
    pub nodes: Vec<NodeName>,
    pub resources: BTreeMap<String, u64>,
    pub uses_scratch: bool,
    pub tie: Tie,
}

/// The nodes that a task is kept to by the files that it shares with others. See [`crate::homes`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    #[default]
    Free,
    /// None of those tasks has started, and only these nodes can run them all. The names are sorted.
    Among(Vec<NodeName>),
    At(NodeName),
}

impl Tie {
    pub fn allows(&self, name: &NodeName) -> bool {
        match self {
            Self::Free => true,
            Self::Among(names) => names.binary_search(name).is_ok(),
            Self::At(home) => home == name,
        }
    }
}

impl Constraint {
    pub fn of(task: TaskView) -> Self {
        Self {
            nodes: task.nodes().to_vec(),
            resources: task.resources(),
            uses_scratch: task.scratch().is_some(),
            tie: Tie::Free,
        }
    }

    /// Whether it leaves only a list of nodes, so that no others need be looked at.
    pub fn lists_nodes(&self) -> bool {
        !self.nodes.is_empty() || self.tie != Tie::Free
    }

    /// Whether the node has what the task itself asks for, wherever its files are.
    pub fn allows(&self, name: &NodeName, capacity: &Amount) -> bool {
        (self.nodes.is_empty() || self.nodes.contains(name)) && capacity.has_resources(&self.resources)
    }
}

/// The nodes that a constraint leaves, as of one shape of the cluster.
#[derive(Debug, Default)]
pub struct Reach {
    /// Without those that are withdrawn.
    pub nodes: Vec<NodeIndex>,
    /// These still count for a task's size, so that a drain makes it wait rather than run short.
    pub withdrawn: Vec<NodeIndex>,
    /// The most memory that any of them would have with no outside load.
    pub whole_memory: Option<Bytes>,
    largest: Sizes,
    largest_in_service: Sizes,
    /// The least memory for each cpu that any of them has.
    pub memory_per_cpu: f64,
    pub total_cpus: Cpus,
    /// A node could be allocated too, and the largest of those counts for a task's size.
    pub may_be_allocated: bool,
}

impl Reach {
    /// `narrow` may rule out further nodes.
    pub fn new(
        constraint: &Constraint,
        cluster: &Cluster,
        scratch: &Scratch,
        narrow: impl Fn(NodeIndex) -> bool,
    ) -> Self {
        let names = match &constraint.tie {
            Tie::Free => &constraint.nodes[..],
            Tie::Among(names) => names,
            Tie::At(home) => std::slice::from_ref(home),
        };
        let named: BTreeSet<NodeIndex> = names.iter().filter_map(|name| cluster.find(name)).collect();
        let any = (!constraint.lists_nodes()).then(|| cluster.all()).into_iter().flatten();
        let allowed =
            any.chain(named.into_iter().map(|index| (index, &cluster[index]))).filter(|(_, node)| {
                node.state != NodeState::Down && constraint.allows(node.name(), node.pool.capacity())
            });
        let all: Vec<NodeIndex> = allowed.map(|(index, _)| index).filter(|index| narrow(*index)).collect();
        let (withdrawn, nodes): (Vec<_>, Vec<_>) =
            all.iter().partition(|node| cluster[**node].is_withdrawn());
        let capacities = || all.iter().map(|node| cluster[*node].pool.capacity());
        Self {
            largest: Sizes::of(&all, cluster, scratch),
            largest_in_service: Sizes::of(&nodes, cluster, scratch),
            nodes,
            withdrawn,
            whole_memory: all
                .iter()
                .map(|node| cluster[*node].record.offer.whole_memory() - scratch.on(*node))
                .max(),
            memory_per_cpu: least_memory_per_cpu(capacities()),
            total_cpus: capacities().fold(Cpus::ZERO, |total, capacity| total + capacity.cpus),
            may_be_allocated: false,
        }
    }

    /// Allocations are cut to fit their tasks, so only the largest says how much memory goes with a cpu.
    pub fn add_allocation(&mut self, largest: &Amount, cluster: &Cluster) {
        self.largest = Sizes::new(self.largest.0.iter().copied().chain([(largest.memory, largest.cpus)]));
        self.whole_memory = self.whole_memory.max(Some(largest.memory));
        let all = self.nodes.iter().chain(&self.withdrawn).map(|node| &cluster[*node]);
        let lasting = all.filter(|node| node.ends_at.is_none()).map(|node| node.pool.capacity());
        self.memory_per_cpu = least_memory_per_cpu(lasting.chain([largest]));
        self.may_be_allocated = true;
    }

    pub fn most_memory(&self) -> Option<Bytes> {
        self.largest.0.first().map(|(memory, _)| *memory)
    }

    /// The most cpus on any node that has this much memory.
    pub fn most_cpus(&self, memory: Bytes) -> Cpus {
        self.largest.most_cpus(memory)
    }

    /// Whether a node that is not withdrawn has this much.
    pub fn can_hold(&self, amount: &Amount) -> bool {
        amount.cpus <= self.largest_in_service.most_cpus(amount.memory)
    }
}

fn least_memory_per_cpu<'a>(capacities: impl Iterator<Item = &'a Amount>) -> f64 {
    capacities.map(|capacity| capacity.memory.as_f64() / capacity.cpus.as_f64()).fold(f64::INFINITY, f64::min)
}

/// The sizes of nodes that no other matches in both, by falling memory and so by rising cpus.
#[derive(Debug, Default)]
struct Sizes(Vec<(Bytes, Cpus)>);

impl Sizes {
    fn of(nodes: &[NodeIndex], cluster: &Cluster, scratch: &Scratch) -> Self {
        let capacities = nodes.iter().map(|node| (cluster[*node].pool.capacity(), scratch.on(*node)));
        Self::new(capacities.map(|(capacity, taken)| (capacity.memory - taken, capacity.cpus)))
    }

    fn new(sizes: impl Iterator<Item = (Bytes, Cpus)>) -> Self {
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        sizes.dedup_by(|smaller, kept| smaller.1 <= kept.1);
        Self(sizes)
    }

    fn most_cpus(&self, memory: Bytes) -> Cpus {
        self.0.iter().take_while(|size| size.0 >= memory).last().map_or(Cpus::ZERO, |size| size.1)
    }
}

#[derive(Debug)]
pub struct Lane {
    pub constraint: Constraint,
    pub reach: Reach,
    pub ready: BTreeSet<Priority>,
    /// Tasks whose inputs no node has yet been asked about.
    pub unprobed: BTreeSet<TaskId>,
    /// Tasks that no node in service is large enough for.
    pub too_large: BTreeSet<TaskId>,
}

impl Lane {
    pub fn new(constraint: Constraint) -> Self {
        let (ready, unprobed, too_large) = Default::default();
        Self { constraint, reach: Reach::default(), ready, unprobed, too_large }
    }

    pub fn after(&self, priority: Priority) -> Option<Priority> {
        self.ready.range((Bound::Excluded(priority), Bound::Unbounded)).next().copied()
    }

    /// The task that has to wait for a node that this lane can use, if there is none.
    pub fn stranded(&self) -> Option<TaskId> {
        let first = self.ready.first().map(|priority| priority.task).or(self.unprobed.first().copied());
        first.filter(|_| self.reach.nodes.is_empty())
    }
}
