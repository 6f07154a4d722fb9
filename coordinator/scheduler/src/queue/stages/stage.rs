//! One stage: its tasks, and what they take of each node.

use std::collections::BTreeMap;

use highwater_common::ids::TaskId;

use crate::amount::Amount;
use crate::cluster::NodeIndex;

#[derive(Debug, Default)]
pub struct Stage {
    /// Each task with the node that is planned for it, if any node could hold it.
    pub tasks: Vec<(TaskId, Option<NodeIndex>)>,
    /// What the stage takes of each node that it uses.
    pub load: BTreeMap<NodeIndex, Amount>,
    /// What the stage takes of the run's bounds.
    pub(super) spent: Amount,
    /// The position in a list of nodes at which the next search for a place starts.
    pub(super) cursor: usize,
}

impl Stage {
    /// The tasks must have been sorted by node, which planning does last.
    pub fn tasks_on(&self, node: NodeIndex) -> impl Iterator<Item = TaskId> {
        let first = self.tasks.partition_point(|(_, planned)| *planned < Some(node));
        self.tasks[first..]
            .iter()
            .take_while(move |(_, planned)| *planned == Some(node))
            .map(|(task, _)| *task)
    }
}
