//! Collapses a workflow of any size into a graph that is small enough to read.

use std::collections::{BTreeSet, HashSet};
use std::hash::Hash;

use highwater_common::api::{Counts, TaskState};
use highwater_common::ids::TaskId;
use highwater_common::workflow::Workflow;
use indexmap::IndexSet;

pub const MAX_BOXES: usize = 60;
pub const MAX_EDGES: usize = 120;

/// A box in the graph. It stands for one task of the workflow file, or for several that are drawn as one.
#[derive(Debug)]
pub struct TaskBox {
    pub first: TaskId,
    /// How many tasks of the workflow file the box stands for.
    pub written: u64,
    /// Whether those are all jobs of one rule.
    pub is_one_rule: bool,
    /// The states of those tasks, with each group counted as its members.
    pub counts: Counts,
    pub is_critical: bool,
}

#[derive(Debug)]
pub struct Collapsed {
    pub boxes: Vec<TaskBox>,
    /// Pairs of indices into `boxes`, without the edges that other edges imply.
    pub edges: Vec<(usize, usize)>,
}

pub fn without_digits(name: &str) -> String {
    name.chars().filter(|letter| !letter.is_ascii_digit()).collect()
}

/// A group is always one box, and so are the jobs of one rule if that is small enough.
/// While the graph is too large, this merges tasks with similar names at the same depth,
/// then all tasks at the same depth, and then ranges of depths.
pub fn collapse(workflow: &Workflow, states: &[TaskState], critical: &HashSet<TaskId>) -> Collapsed {
    let outermost_of = |task: TaskId| {
        workflow.task(task).lineage().last().map_or(task, |outermost_of| outermost_of.id()).index()
    };
    let outermost: Vec<usize> = workflow.task_ids().map(outermost_of).collect();
    let written = workflow.tasks.iter().take_while(|task| task.member.is_none()).count();
    let mut edges: Vec<(usize, usize)> = Vec::new();
    for (task, own) in workflow.tasks.iter().zip(&outermost) {
        edges.extend(task.parents.iter().map(|parent| (outermost[parent.index()], *own)));
    }
    for (group, parents) in &workflow.former_parents {
        edges.extend(parents.iter().map(|parent| (outermost[parent.index()], outermost[group.index()])));
    }
    edges.retain(|(from, to)| from != to);
    edges.sort_unstable();
    edges.dedup();
    let depths = depths(written, &edges);
    let deepest = depths.iter().copied().max().unwrap_or(0);
    let kind =
        |task: usize| workflow.tasks[task].settings.kind.as_deref().unwrap_or(&workflow.tasks[task].name);
    let rule = |task: usize| workflow.tasks[task].job().map(|job| &job.rule);
    let by_rule = if workflow.is_open { grouped(written, &edges, rule) } else { None };
    let (box_indices, edges) = (by_rule.or_else(|| grouped(written, &edges, |task| task)))
        .or_else(|| grouped(written, &edges, |task| (depths[task], without_digits(kind(task)))))
        .or_else(|| grouped(written, &edges, |task| depths[task]))
        .or_else(|| grouped(written, &edges, |task| depths[task] / (deepest / 12 + 1)))
        .unwrap_or_default();

    let mut boxes: Vec<TaskBox> = Vec::new();
    for (task, state) in workflow.task_ids().zip(states) {
        let Some(index) = box_indices.get(outermost[task.index()]).copied() else { continue };
        if index == boxes.len() {
            boxes.push(TaskBox {
                first: task,
                written: 0,
                is_one_rule: workflow.is_open,
                counts: Counts::default(),
                is_critical: false,
            });
        }
        let task_box = &mut boxes[index];
        task_box.written += u64::from(task.index() < written);
        task_box.is_one_rule &= rule(task.index()) == rule(task_box.first.index());
        task_box.is_critical |= critical.contains(&task);
        let view = workflow.task(task);
        let is_counted_as_members =
            view.is_expanded() && view.members().is_some_and(|members| members.len() > 0);
        if !is_counted_as_members {
            task_box.counts.total += 1;
            *task_box.counts.of(*state) += 1;
        }
    }
    Collapsed { boxes, edges }
}

/// Returns the length of the longest path to each task. `edges` must be sorted.
fn depths(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let (mut depths, mut parents_left) = (vec![0; count], vec![0_usize; count]);
    for (_, to) in edges {
        parents_left[*to] += 1;
    }
    let mut ready: Vec<usize> = (0..count).filter(|task| parents_left[*task] == 0).collect();
    while let Some(task) = ready.pop() {
        let first_edge = edges.partition_point(|(from, _)| *from < task);
        for (_, child) in edges[first_edge..].iter().take_while(|(from, _)| *from == task) {
            depths[*child] = depths[*child].max(depths[task] + 1);
            parents_left[*child] -= 1;
            if parents_left[*child] == 0 {
                ready.push(*child);
            }
        }
    }
    depths
}

/// The index of each task's box, and the edges between the boxes.
type Grouping = (Vec<usize>, Vec<(usize, usize)>);

/// Puts tasks with the same key into one box. Returns `None` if that leaves too many boxes or edges.
fn grouped<K: Hash + Eq>(
    count: usize,
    edges: &[(usize, usize)],
    key: impl Fn(usize) -> K,
) -> Option<Grouping> {
    let mut keys = IndexSet::new();
    let box_indices =
        (0..count).map(|task| Some(keys.insert_full(key(task)).0).filter(|index| *index < MAX_BOXES));
    let box_indices: Vec<usize> = box_indices.collect::<Option<_>>()?;
    let between =
        edges.iter().map(|(from, to)| (box_indices[*from], box_indices[*to])).filter(|(from, to)| from != to);
    let between: BTreeSet<(usize, usize)> = between.collect();
    // For each box, a bit set of the boxes that can be reached from it.
    let mut reach = vec![0_u64; keys.len()];
    for _ in 0..keys.len() {
        for (from, to) in &between {
            reach[*from] |= reach[*to] | 1 << to;
        }
    }
    let is_implied = |(from, to): &(usize, usize)| {
        between.range((*from, 0)..(from + 1, 0)).any(|(_, via)| reach[*via] >> to & 1 == 1)
    };
    let needed: Vec<_> = between.iter().copied().filter(|edge| !is_implied(edge)).collect();
    (needed.len() <= MAX_EDGES).then_some((box_indices, needed))
}
