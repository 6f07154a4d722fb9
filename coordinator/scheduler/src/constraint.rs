//! What narrows a task's choice of nodes, besides memory and cpus.

use std::collections::BTreeMap;

use highwater_common::ids::NodeName;
use highwater_common::workflow::TaskView;

use crate::amount::Amount;

/// What a task itself asks of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Constraint {
    /// An empty list allows any node.
    pub nodes: Vec<NodeName>,
    pub resources: BTreeMap<String, u64>,
    pub uses_scratch: bool,
}

impl Constraint {
    pub fn of(task: TaskView) -> Self {
        Self {
            nodes: task.nodes().to_vec(),
            resources: task.resources(),
            uses_scratch: task.scratch().is_some(),
        }
    }

    pub fn allows(&self, name: &NodeName, capacity: &Amount) -> bool {
        (self.nodes.is_empty() || self.nodes.contains(name)) && capacity.has_resources(&self.resources)
    }
}

/// The nodes that a task is kept to because it shares files with other tasks, in a run without a `workdir`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Affinity {
    #[default]
    Anywhere,
    /// None of those tasks has started, and only these nodes could run them all. The names are sorted.
    Among(Vec<NodeName>),
    /// One of those tasks has started on this node.
    At(NodeName),
}

impl Affinity {
    pub fn allows(&self, name: &NodeName) -> bool {
        match self {
            Self::Anywhere => true,
            Self::Among(names) => names.binary_search(name).is_ok(),
            Self::At(home) => home == name,
        }
    }
}
