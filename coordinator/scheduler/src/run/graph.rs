//! A workflow's edges from parent to child, and the lengths of its paths.

use std::time::Duration;

use highwater_common::ids::TaskId;
use highwater_common::workflow::Workflow;

#[derive(Default)]
pub struct Graph {
    children: Vec<Vec<TaskId>>,
}

impl Graph {
    pub fn of(workflow: &Workflow) -> Self {
        let mut graph = Self::default();
        graph.link(workflow, workflow.task_ids());
        graph
    }

    /// Adds the edges that lead to these tasks.
    pub fn link(&mut self, workflow: &Workflow, tasks: impl Iterator<Item = TaskId>) {
        self.children.resize(workflow.tasks.len(), Vec::new());
        for task in tasks {
            for parent in workflow.task(task).awaited() {
                self.add_edge(parent, task);
            }
        }
    }

    pub fn add_edge(&mut self, parent: TaskId, child: TaskId) {
        self.children[parent.index()].push(child);
    }

    /// Removes the edges to the children that `is_meant` picks, and returns those children.
    pub fn unlink(&mut self, parent: TaskId, is_meant: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
        self.children[parent.index()].extract_if(.., |child| is_meant(*child)).collect()
    }

    pub fn children(&self, task: TaskId) -> &[TaskId] {
        &self.children[task.index()]
    }

    /// Sorts the included tasks by depth: each is one level below the deepest of its parents.
    pub fn levels(&self, included: impl Fn(TaskId) -> bool) -> Vec<Vec<TaskId>> {
        let tasks = || (0..self.children.len()).map(TaskId::from_index).filter(|task| included(*task));
        let mut parents_left = vec![0u32; self.children.len()];
        for child in tasks().flat_map(|task| self.children(task)) {
            parents_left[child.index()] += 1;
        }
        let mut levels = Vec::new();
        let mut level: Vec<TaskId> = tasks().filter(|task| parents_left[task.index()] == 0).collect();
        while !level.is_empty() {
            let mut next = Vec::new();
            for &child in level.iter().flat_map(|task| self.children(*task)) {
                parents_left[child.index()] -= 1;
                if parents_left[child.index()] == 0 && included(child) {
                    next.push(child);
                }
            }
            next.sort_unstable();
            levels.push(std::mem::replace(&mut level, next));
        }
        levels
    }

    /// Returns each task's upward rank: the length of the longest path from its start to the workflow's end.
    pub fn ranks(&self, durations: &[Duration]) -> Vec<Duration> {
        let mut ranks = durations.to_vec();
        for task in self.levels(|_| true).into_iter().rev().flatten() {
            let below = self.children(task).iter().map(|child| ranks[child.index()]).max();
            ranks[task.index()] += below.unwrap_or_default();
        }
        ranks
    }
}
