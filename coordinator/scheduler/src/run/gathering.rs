//! Tasks with `from` or `if` in a live run: whether they are skipped, and which outputs are there for them to read.

use std::sync::Arc;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::workflow::When;

use super::Run;

impl Run {
    fn has_succeeded(&self, task: TaskId) -> bool {
        self.task(task).record.state == TaskState::Succeeded
    }

    /// Says why a task whose parents have all ended does not run, if its `if` is false or it has nothing to gather.
    pub(super) fn reason_to_skip(&self, id: TaskId) -> Option<String> {
        let task = self.workflow.task(id);
        if let Some(condition) = task.lineage().find_map(|task| task.false_condition()) {
            return Some(format!("its `if` is false: {condition}"));
        }
        let missing = task.missing_origin(&|writer| self.has_succeeded(writer));
        match missing.filter(|_| task.when() == When::Success) {
            Some(origin) => {
                Some(format!("none of the members of {} that it reads has succeeded", origin.name()))
            }
            None => task.is_switched_off().then(|| "a task that it needs was skipped".into()),
        }
    }

    /// Leaves the outputs of the tasks that did not succeed out of this task's inputs. After a `retry` of those tasks,
    /// this puts their outputs back.
    pub(super) fn settle_inputs(&mut self, id: TaskId) {
        let Some(gatherer) = self.workflow.task(id).gatherer() else { return };
        let inputs = gatherer.inputs_from(&|writer| self.has_succeeded(writer));
        if inputs != gatherer.inputs() {
            let gatherer = gatherer.id();
            Arc::make_mut(&mut self.workflow).set_inputs(gatherer, inputs);
        }
    }
}
