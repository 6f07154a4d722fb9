//! Infers dependencies from paths that are not known exactly: globs, paths with items, and the paths of used files.
//!
//! A task waits for another task if one of its inputs could be that task's output or log, unless this would make a cycle.

use std::collections::BTreeSet;

use super::cycle::find_cycle;
use super::declared::{
    Declared, declared_logs, declared_paths, has_items_from, inputs_within, outputs_within,
};
use crate::ids::TaskId;
use crate::workflow::matching::PathIndex;
use crate::workflow::model::{Input, Workflow};
use crate::workflow::paths::RunDirectory;
use crate::workflow::placeholders::has_placeholders;
use crate::workflow::view::TaskView;

/// The most comparisons of two paths, and steps through the graph, that one workflow may take.
const MAX_STEPS: usize = 50_000_000;

/// Edges that agree with the file's order sort first, so that they are the ones kept where two would make a cycle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    is_against_order: bool,
    reader: TaskId,
    writer: TaskId,
}

/// Adds to `parents`, which must be sorted and have no cycle. Returns each task that turns out to wait for the whole of
/// a group that it follows, with that group. An error is the task at which the search took too long.
pub(crate) fn add_inferred_parents(
    workflow: &Workflow,
    directory: &RunDirectory,
    parents: &mut [Vec<TaskId>],
) -> Result<Vec<(TaskId, TaskId)>, TaskId> {
    if !workflow.task_ids().any(|id| has_inexact_paths(workflow.task(id))) {
        return Ok(Vec::new());
    }
    let mut steps = 0;
    let edges = find_edges(workflow, directory, &mut steps)?;
    let to_leaders = edges.iter().filter(|edge| workflow.task(edge.reader).leaders().contains(&edge.writer));
    let wait_for_all = to_leaders.map(|edge| (edge.reader, edge.writer)).collect();

    let mut all_parents = parents.to_vec();
    for edge in &edges {
        all_parents[edge.reader.index()].push(edge.writer);
    }
    let has_cycle = find_cycle(&all_parents).is_some();
    // While every edge points to an earlier task, no edge can close a cycle.
    let mut is_in_order = parents.iter().zip(0..).all(|(own, id)| own.last().is_none_or(|last| last.0 < id));
    for Edge { is_against_order, reader, writer } in edges {
        is_in_order &= !is_against_order;
        let closes_cycle = has_cycle && !is_in_order && waits_for(parents, writer, reader, &mut steps);
        if steps > MAX_STEPS {
            return Err(reader);
        }
        if !closes_cycle && let Err(position) = parents[reader.index()].binary_search(&writer) {
            parents[reader.index()].insert(position, writer);
        }
    }
    Ok(wait_for_all)
}

fn has_inexact_paths(task: TaskView) -> bool {
    let is_inexact = |file: Input| !matches!(&file, Input::Path(path) if !has_placeholders(path));
    task.task.patterns.is_some()
        || task.written_log().is_some()
        || has_placeholders(task.workdir())
        || task.files().any(is_inexact)
}

fn find_edges(
    workflow: &Workflow,
    directory: &RunDirectory,
    steps: &mut usize,
) -> Result<BTreeSet<Edge>, TaskId> {
    let (exact, inexact): (Vec<_>, Vec<_>) = declared_paths(workflow, directory, outputs_within)
        .chain(declared_logs(workflow, directory))
        .partition(|(_, output)| output.is_exact);
    let [exact, inexact] = [exact, inexact].map(PathIndex::<Declared>::from_iter);
    let mut edges = BTreeSet::new();
    for (pattern, input) in declared_paths(workflow, directory, inputs_within) {
        let reader = input.task;
        // An input with items is the counterpart of one item of a followed group, and not of the whole group.
        let is_followed = |writer| {
            let mut leaders =
                std::iter::successors(workflow.task(reader).leader(), |id| workflow.task(*id).leader());
            input.has_items && leaders.any(|leader| leader == writer)
        };
        let indexes: &[_] = if input.is_exact { &[&inexact] } else { &[&inexact, &exact] };
        for index in indexes {
            let outputs = index.search(&pattern);
            *steps += outputs.excess_work;
            for writer in outputs.values.into_iter().map(|output| output.task) {
                if writer != reader
                    && !is_followed(writer)
                    && !has_items_from(workflow.task(writer), &input.path)
                {
                    edges.insert(Edge { is_against_order: writer > reader, reader, writer });
                }
            }
        }
        if *steps > MAX_STEPS {
            return Err(reader);
        }
    }
    Ok(edges)
}

/// Returns true if `task` waits for `ancestor`, directly or through other tasks.
fn waits_for(parents: &[Vec<TaskId>], task: TaskId, ancestor: TaskId, steps: &mut usize) -> bool {
    let (mut pending, mut seen) = (vec![task], BTreeSet::new());
    while let Some(task) = pending.pop() {
        *steps += 1 + parents[task.index()].len();
        pending.extend(parents[task.index()].iter().filter(|parent| seen.insert(**parent)));
    }
    seen.contains(&ancestor)
}
