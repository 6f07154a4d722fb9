//! The ids of results. A task's earlier success holds only while its parents have the results that it was made from.
//!
//! A group's result is the sum of its members' results, and that of a skipped task is zero.

use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::ResultId;
use highwater_common::workflow::{Role, TaskView};

use super::recipe::digest;

pub fn result_of_attempt(run: RunId, task: &str, attempt: u32) -> ResultId {
    ResultId(digest(&(run, task, attempt)))
}

/// Lists the tasks whose results this task depends on, besides those on which its groups depend.
pub fn own_parents(task: TaskView) -> Vec<TaskId> {
    let mut parents = task.item_parents();
    if task.is_written() {
        parents.extend(task.written_parents().iter().filter(|parent| !task.only_follows(**parent)));
    } else if let (Some(Role::Join(_)), Some(group)) = (task.role(), task.group()) {
        parents.extend(group.members().into_iter().flatten().filter(|part| *part != task.id()));
    }
    parents
}

/// Returns the sum of the results on which a task depends.
pub fn upstream(task: TaskView, result_of: impl Fn(TaskId) -> ResultId) -> ResultId {
    let mut parents: Vec<TaskId> = task.lineage().flat_map(own_parents).collect();
    // For a `retry`, the first tasks of a used file also get the parents of their group.
    parents.sort_unstable();
    parents.dedup();
    parents.into_iter().map(result_of).sum()
}
