//! Gives the tasks with a `from` their paths, as soon as the groups that they read from are expanded, and marks the
//! tasks that an `if` switches off.

use std::ops::Range;

use crate::ids::TaskId;
use crate::workflow::model::{Input, Role, TEXT_OVERHEAD, Unwired, When, Workflow};
use crate::workflow::view::TaskView;

impl Workflow {
    /// Replaces a task's inputs. The scheduler uses this to leave out the outputs of tasks that did not succeed.
    pub fn set_inputs(&mut self, id: TaskId, inputs: Vec<Input>) {
        self.tasks[id.index()].settings.inputs = Some(inputs.into());
    }

    /// Wires the tasks that have been added since the last call, and those that waited for `expanded` to be expanded.
    pub(crate) fn wire(&mut self, expanded: Option<TaskId>) {
        let mut readers = expanded.and_then(|group| self.wiring.waiting.remove(&group)).unwrap_or_default();
        for id in (self.wiring.tasks_seen..self.tasks.len()).map(TaskId::from_index) {
            let task = self.task(id);
            if task.gatherer().is_some_and(|gatherer| gatherer.id() == id) {
                let wires = task.wires().iter().enumerate();
                let origins = wires.filter_map(|(position, wire)| Some((position, wire.origin()?)));
                let unseen = origins.flat_map(|(position, origin)| {
                    task.writers(origin).into_iter().map(move |writer| (writer, position))
                });
                readers.push(Unwired { reader: id, unseen: unseen.collect() });
            }
        }
        self.wiring.tasks_seen = self.tasks.len();
        for mut unwired in readers {
            if let Some(group) = self.next_unexpanded(&mut unwired) {
                self.wiring.waiting.entry(group).or_default().push(unwired);
                continue;
            }
            let inputs = self.task(unwired.reader).inputs_from(&|_| true);
            self.member_bytes += inputs.iter().map(|input| TEXT_OVERHEAD + input.text().len()).sum::<usize>();
            self.set_inputs(unwired.reader, inputs);
        }
    }

    /// Goes on through a reader's writers, up to a group whose outputs are not known until it is expanded.
    fn next_unexpanded(&self, unwired: &mut Unwired) -> Option<TaskId> {
        let wires = self.task(unwired.reader).wires();
        while let Some((id, position)) = unwired.unseen.pop() {
            let (writer, output) =
                (self.task(id), wires[position].origin().and_then(|it| it.output.as_deref()));
            if writer.task.is_off || !writer.has_outputs_in_members(output) {
                continue;
            }
            let Some(members) = writer.members() else {
                unwired.unseen.push((id, position));
                return Some(id);
            };
            unwired.unseen.extend(members.map(|member| (member, position)));
        }
        None
    }

    /// Returns true if the task has a `from` whose paths are not known yet.
    pub(super) fn is_unwired(&self, id: TaskId) -> bool {
        self.wiring.waiting.values().flatten().any(|unwired| unwired.reader == id)
    }

    /// Marks the tasks at these positions that are switched off. They are the tasks of one file, or one group's members.
    pub(crate) fn switch_off(&mut self, positions: Range<usize>) {
        let ids = || positions.clone().map(TaskId::from_index);
        let mut due: Vec<TaskId> = ids().filter(|id| is_off_by_itself(self.task(*id))).collect();
        if due.is_empty() {
            return;
        }
        let mut children = vec![Vec::new(); positions.len()];
        for id in ids() {
            for parent in self.task(id).parents().iter().filter(|parent| positions.contains(&parent.index()))
            {
                children[parent.index() - positions.start].push(id);
            }
        }
        while let Some(id) = due.pop() {
            self.tasks[id.index()].is_off = true;
            let own = std::mem::take(&mut children[id.index() - positions.start]);
            due.extend(own.into_iter().filter(|child| self.task(*child).is_skipped_with(id)));
        }
    }
}

/// Returns true if the task's `if` is false, or it is an item that needs members of other groups that are switched off.
fn is_off_by_itself(task: TaskView) -> bool {
    if task.false_condition().is_some() {
        return true;
    }
    let is_on = |id: TaskId| !task.workflow.task(id).task.is_off;
    task.role() == Some(&Role::Item)
        && task.when() == When::Success
        && (!task.follows().is_none_or(is_on) || task.missing_origin(&is_on).is_some())
}
