//! The least that a node must have to be of use to a task, whatever is running there.

use highwater_common::units::Bytes;
use highwater_common::workflow::TaskView;

use crate::amount::Amount;
use crate::command::least_memory;
use crate::constraint::Constraint;
use crate::records::{NodeRecord, TaskRecord};

#[derive(Clone, Copy, Debug, Default)]
pub struct LeastMemory {
    /// What the task's workflow sets.
    pub fixed: Bytes,
    /// The largest cap that the task's attempts have outgrown.
    pub outgrown: Option<Bytes>,
}

impl LeastMemory {
    pub fn of(task: TaskView, record: &TaskRecord) -> Self {
        Self { outgrown: record.setbacks().exceeded, ..Self::written(task) }
    }

    pub(super) fn written(task: TaskView) -> Self {
        Self { fixed: least_memory(task, task.scratch().unwrap_or_default()), outgrown: None }
    }

    /// A task that has outgrown a cap needs a node with more than that, or else the largest of `nodes` that it may use.
    pub fn among<'a>(self, nodes: impl Iterator<Item = &'a NodeRecord>, constraint: &Constraint) -> Bytes {
        let Some(outgrown) = self.outgrown else { return self.fixed };
        let usable = nodes.filter(|node| can_run(node, constraint, Bytes::ZERO));
        let largest = usable.map(|node| node.offer.whole_memory()).max().unwrap_or(Bytes::MAX);
        // The kernel rounds a cap down to whole pages, so a node must be a little larger than the cap to offer more.
        self.fixed.max(largest.min(outgrown + Bytes::kib(128)))
    }
}

pub fn can_run(node: &NodeRecord, constraint: &Constraint, memory: Bytes) -> bool {
    constraint.allows(&node.name, &Amount::from(&node.offer)) && memory <= node.offer.whole_memory()
}
