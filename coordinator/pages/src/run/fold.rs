//! Folds a workflow of any size into a graph that can be read.

use std::collections::{BTreeSet, HashSet};
use std::hash::Hash;

use highwater_common::api::{Counts, TaskState};
use highwater_common::ids::TaskId;
use highwater_common::workflow::Workflow;
use indexmap::IndexSet;

pub const MOST_BOXES: usize = 60;
pub const MOST_EDGES: usize = 120;

/// A task of the file, or several that are drawn as one.
#[derive(Debug)]
pub struct Bundle {
    pub first: TaskId,
    /// The tasks of the file that it stands for.
    pub written: u64,
    /// Of those, or of their members.
    pub counts: Counts,
    pub is_critical: bool,
}

#[derive(Debug)]
pub struct Folded {
    pub bundles: Vec<Bundle>,
    /// Without those that others imply.
    pub edges: Vec<(usize, usize)>,
}

pub fn without_digits(name: &str) -> String {
    name.chars().filter(|it| !it.is_ascii_digit()).collect()
}

/// Groups are always folded. Where that leaves too much, so are like tasks at one depth, then all at one depth, and
/// then runs of depths.
pub fn fold(workflow: &Workflow, states: &[TaskState], critical: &HashSet<TaskId>) -> Folded {
    let top = |task: TaskId| workflow.task(task).lineage().last().map_or(task, |top| top.id()).index();
    let tops: Vec<usize> = workflow.task_ids().map(top).collect();
    let written = workflow.tasks.iter().take_while(|task| task.member.is_none()).count();
    let pairs = workflow
        .tasks
        .iter()
        .zip(&tops)
        .flat_map(|(task, own)| task.parents.iter().map(|it| (tops[it.index()], *own)));
    let mut edges: Vec<(usize, usize)> = pairs.filter(|(from, to)| from != to).collect();
    edges.sort_unstable();
    edges.dedup();
    let depths = depths(written, &edges);
    let deepest = depths.iter().copied().max().unwrap_or(0);
    let kind =
        |task: usize| workflow.tasks[task].settings.kind.as_deref().unwrap_or(&workflow.tasks[task].name);
    let (places, edges) = (grouped(written, &edges, |task| task))
        .or_else(|| grouped(written, &edges, |task| (depths[task], without_digits(kind(task)))))
        .or_else(|| grouped(written, &edges, |task| depths[task]))
        .or_else(|| grouped(written, &edges, |task| depths[task] / (deepest / 12 + 1)))
        .unwrap_or_default();

    let mut bundles: Vec<Bundle> = Vec::new();
    for (task, state) in workflow.task_ids().zip(states) {
        let Some(place) = places.get(tops[task.index()]).copied() else { continue };
        if place == bundles.len() {
            bundles.push(Bundle { first: task, written: 0, counts: Counts::default(), is_critical: false });
        }
        let bundle = &mut bundles[place];
        bundle.written += u64::from(task.index() < written);
        bundle.is_critical |= critical.contains(&task);
        if workflow
            .task(task)
            .members()
            .is_none_or(|members| members.len() == 0 || !workflow.task(task).is_joining())
        {
            bundle.counts.total += 1;
            *bundle.counts.of(*state) += 1;
        }
    }
    Folded { bundles, edges }
}

/// `edges` is sorted.
fn depths(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let (mut depths, mut parents_left) = (vec![0; count], vec![0_usize; count]);
    edges.iter().for_each(|(_, to)| parents_left[*to] += 1);
    let mut ready: Vec<usize> = (0..count).filter(|task| parents_left[*task] == 0).collect();
    while let Some(task) = ready.pop() {
        for (_, child) in
            edges[edges.partition_point(|edge| edge.0 < task)..].iter().take_while(|edge| edge.0 == task)
        {
            depths[*child] = depths[*child].max(depths[task] + 1);
            parents_left[*child] -= 1;
            ready.extend((parents_left[*child] == 0).then_some(*child));
        }
    }
    depths
}

/// Each task's bundle, and the edges between those.
type Grouping = (Vec<usize>, Vec<(usize, usize)>);

/// `None` if there is too much to draw.
fn grouped<K: Hash + Eq>(
    count: usize,
    edges: &[(usize, usize)],
    key: impl Fn(usize) -> K,
) -> Option<Grouping> {
    let mut keys = IndexSet::new();
    let places =
        (0..count).map(|task| Some(keys.insert_full(key(task)).0).filter(|place| *place < MOST_BOXES));
    let places: Vec<usize> = places.collect::<Option<_>>()?;
    let between = edges.iter().map(|(from, to)| (places[*from], places[*to])).filter(|(from, to)| from != to);
    let between: BTreeSet<(usize, usize)> = between.collect();
    // A bit for each bundle that can be reached from this one.
    let mut reach = vec![0_u64; keys.len()];
    for _ in 0..keys.len() {
        between.iter().for_each(|(from, to)| reach[*from] |= reach[*to] | 1 << to);
    }
    let is_implied = |(from, to): &(usize, usize)| {
        between.range((*from, 0)..(from + 1, 0)).any(|(_, via)| reach[*via] >> to & 1 == 1)
    };
    let needed: Vec<_> = between.iter().copied().filter(|edge| !is_implied(edge)).collect();
    (needed.len() <= MOST_EDGES).then_some((places, needed))
}
