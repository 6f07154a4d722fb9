//! What a run keeps track of in order to remove its temporary outputs.

use std::collections::HashMap;

use highwater_common::ids::TaskId;
use highwater_common::workflow::Workflow;

/// Only a run whose workflow has temporary outputs keeps this.
#[derive(Debug, Default)]
pub(super) struct TemporaryFiles {
    /// For each task, those that name it as a parent, whether for the whole of it or item by item.
    dependants: HashMap<TaskId, Vec<TaskId>>,
    tasks_seen: usize,
    /// The makers whose readers have to be looked at.
    pub unchecked: Vec<TaskId>,
    /// For each reader that has not ended, the makers that wait for it.
    pub waiting: HashMap<TaskId, Vec<TaskId>>,
}

impl TemporaryFiles {
    pub fn for_workflow(workflow: &Workflow) -> Option<Box<Self>> {
        workflow.has_temporary_outputs().then(Box::default)
    }

    pub fn catch_up(&mut self, workflow: &Workflow) {
        for task in workflow.task_ids().skip(self.tasks_seen).map(|id| workflow.task(id)) {
            let written = if task.is_written() { task.written_parents() } else { &[] };
            for parent in written.iter().copied().chain(task.item_parents()) {
                self.dependants.entry(parent).or_default().push(task.id());
            }
        }
        self.tasks_seen = workflow.tasks.len();
    }

    pub fn dependants(&self, task: TaskId) -> impl Iterator<Item = TaskId> {
        // The last are likely to end last, so a maker seldom has to be looked at twice.
        self.dependants.get(&task).into_iter().flatten().rev().copied()
    }
}
