//! Finds a cycle among tasks.

use crate::ids::TaskId;

/// Returns the tasks of one cycle, if there is any. Each has the next as a parent, and the last has the first.
pub(crate) fn find_cycle(parents: &[Vec<TaskId>]) -> Option<Vec<TaskId>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        NotYet,
        OnPath,
        Done,
    }
    let mut visits = vec![Visit::NotYet; parents.len()];
    let mut path = Vec::new();
    for root in (0..parents.len()).map(TaskId::from_index) {
        if visits[root.index()] == Visit::NotYet {
            path.push((root, parents[root.index()].iter()));
        }
        while let Some((task, unseen)) = path.last_mut() {
            visits[task.index()] = Visit::OnPath;
            let Some(&parent) = unseen.next() else {
                visits[task.index()] = Visit::Done;
                path.pop();
                continue;
            };
            match visits[parent.index()] {
                Visit::NotYet => path.push((parent, parents[parent.index()].iter())),
                Visit::OnPath => {
                    return Some(
                        path.iter().map(|(task, _)| *task).skip_while(|task| *task != parent).collect(),
                    );
                }
                Visit::Done => {}
            }
        }
    }
    None
}
