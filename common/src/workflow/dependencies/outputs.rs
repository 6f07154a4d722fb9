//! Finds the tasks whose outputs equal, contain or lie inside a path that is known exactly.

use crate::ids::TaskId;

pub(crate) struct Output {
    pub key: String,
    pub task: TaskId,
    /// The index among the task's outputs.
    pub position: usize,
}

/// Every output that is not inside another, sorted so that the contents of a folder are adjacent.
pub(crate) struct Outputs {
    sorted: Vec<Output>,
    /// For each output, the index of the next output that belongs to another task.
    next_task: Vec<usize>,
}

impl Outputs {
    /// Calls `clash(outer, inner)` for each pair of outputs of different tasks in which one equals or contains the
    /// other.
    pub fn new(mut sorted: Vec<Output>, mut clash: impl FnMut(&Output, &Output)) -> Self {
        sorted.sort_by(|one, other| one.key.cmp(&other.key));
        sorted.dedup_by(|inner, outer| {
            let is_inside = inner.key.starts_with(&outer.key);
            if is_inside && inner.task != outer.task {
                clash(outer, inner);
            }
            is_inside
        });
        let mut next_task = Vec::with_capacity(sorted.len());
        for run in sorted.chunk_by(|one, other| one.task == other.task) {
            let end = next_task.len() + run.len();
            next_task.resize(end, end);
        }
        Self { sorted, next_task }
    }

    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    /// Returns the tasks that write the file with this key, a folder that holds it, or anything inside it.
    pub fn writers(&self, key: String) -> impl Iterator<Item = TaskId> {
        let first = self.sorted.partition_point(|output| output.key < key);
        let around = self.sorted[..first].last().filter(|output| key.starts_with(&output.key));
        let inside = std::iter::successors(Some(first), |index| self.next_task.get(*index).copied())
            .map_while(move |index| self.sorted.get(index).filter(|output| output.key.starts_with(&key)));
        around.into_iter().chain(inside).map(|output| output.task)
    }
}
