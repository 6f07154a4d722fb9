//! Finds the tasks that a task waits for, directly or through others. It gets files only from those, so that what it
//! sees does not depend on timing, and no two tasks can wait for each other's files.

use std::collections::HashSet;

use highwater_common::ids::TaskId;
use highwater_common::workflow::{TaskView, Workflow};
use indexmap::IndexSet;

use crate::provenance::own_parents;

/// Lists the parents of a task and of its groups.
pub fn all_parents(task: TaskView) -> Vec<TaskId> {
    task.lineage().flat_map(own_parents).collect()
}

/// The search goes only as far up as the questions that are asked of it require.
pub struct Ancestors<'a> {
    workflow: &'a Workflow,
    /// The nearest are first. A group stands for all its members.
    found: IndexSet<TaskId>,
    /// How many of those are parents of the task or of its groups.
    direct: usize,
    /// How many of those have had their own parents added.
    followed: usize,
    /// The tasks and groups whose parents have been added.
    opened: HashSet<TaskId>,
}

impl<'a> Ancestors<'a> {
    pub fn of(workflow: &'a Workflow, task: TaskId) -> Self {
        let found: IndexSet<TaskId> = all_parents(workflow.task(task)).into_iter().collect();
        Self { workflow, direct: found.len(), found, followed: 0, opened: HashSet::new() }
    }

    pub fn parents(&self) -> Vec<TaskId> {
        self.found.iter().take(self.direct).copied().collect()
    }

    /// Whether the other task is a parent, or a member of one.
    pub fn has_as_parent(&self, other: TaskId) -> bool {
        let mut lineage = self.workflow.task(other).lineage();
        lineage.any(|it| self.found.get_index_of(&it.id()).is_some_and(|position| position < self.direct))
    }

    pub fn contains(&mut self, other: TaskId) -> bool {
        while !self.workflow.task(other).lineage().any(|it| self.found.contains(&it.id())) {
            if !self.follow_next() {
                return false;
            }
        }
        true
    }

    /// Lists the nearest ancestors. It stops looking for more once it has `enough`.
    pub fn nearest(mut self, enough: usize) -> impl Iterator<Item = TaskId> + use<> {
        while self.found.len() < enough && self.follow_next() {}
        self.found.into_iter().take(enough)
    }

    /// Returns false if all ancestors have been found.
    fn follow_next(&mut self) -> bool {
        let Some(&next) = self.found.get_index(self.followed) else { return false };
        self.followed += 1;
        let next = self.workflow.task(next);
        self.found.extend(next.leaders());
        for task in next.lineage().filter(|task| self.opened.insert(task.id())) {
            self.found.extend(own_parents(task));
        }
        true
    }
}

/// Lists the task itself, or else the members of the group that run a command, also those of the groups inside it.
pub fn leaves(workflow: &Workflow, task: TaskId) -> impl Iterator<Item = TaskId> {
    let only_task = task.0..task.0 + 1;
    let mut due = vec![only_task];
    std::iter::from_fn(move || {
        loop {
            let Some(next) = due.last_mut()?.next().map(TaskId) else {
                due.pop();
                continue;
            };
            if !workflow.task(next).is_expanded() {
                return Some(next);
            }
            due.extend(workflow.tasks[next.index()].members.clone());
        }
    })
}
