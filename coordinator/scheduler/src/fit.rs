//! Checks whether a task could ever be placed, and says why not.

use std::cmp::Reverse;

use highwater_common::api::{Bounds, NodeSpec};
use highwater_common::units::Bytes;
use highwater_common::workflow::{TaskView, Workflow};

use crate::amount::Amount;
use crate::command::least_memory;
use crate::constraint::Constraint;

/// A message names at most this many nodes.
const MOST_NAMES: usize = 8;

/// Says that a task can never start as things are.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Misfit(pub(crate) String);

/// Refuses a fixed size or a `min` above the run's own bound, which no new node would help.
pub fn check_bounds(workflow: &Workflow, bounds: Bounds) -> Result<(), Misfit> {
    let Some(bound) = bounds.memory_bytes else { return Ok(()) };
    for (task, scratch) in tasks_with_scratch(workflow) {
        let (name, size, keys) = (task.name(), least_memory(task, scratch), keys_to_lower(scratch));
        if size > bound {
            return Err(Misfit(format!(
                "{name} needs {size}, but the run is bounded to {bound}. Lower its {keys}, or raise --memory."
            )));
        }
    }
    Ok(())
}

/// Refuses a task that none of these nodes could hold.
pub fn check_nodes(workflow: &Workflow, nodes: &[NodeSpec]) -> Result<(), Misfit> {
    let nodes = largest_first(nodes.to_vec());
    tasks_with_scratch(workflow).try_for_each(|(task, scratch)| check_task(task, scratch, &nodes))
}

pub(crate) fn largest_first(mut nodes: Vec<NodeSpec>) -> Vec<NodeSpec> {
    nodes.sort_by_key(|node| Reverse(node.memory_bytes));
    nodes
}

/// A run has one scratch folder, as large as any of its tasks asks for.
pub(crate) fn scratch_size(workflow: &Workflow) -> Bytes {
    workflow.all_settings().filter_map(|settings| settings.scratch).max().unwrap_or_default()
}

/// Lists each task with the scratch that must fit on its node.
fn tasks_with_scratch(workflow: &Workflow) -> impl Iterator<Item = (TaskView<'_>, Bytes)> {
    let size = scratch_size(workflow);
    let tasks = workflow.task_ids().map(|id| workflow.task(id));
    tasks.map(move |task| (task, if task.scratch().is_some() { size } else { Bytes::ZERO }))
}

pub(crate) fn keys_to_lower(scratch: Bytes) -> &'static str {
    if scratch == Bytes::ZERO { "`memory`" } else { "`scratch` or `memory`" }
}

/// `nodes` must be sorted by [`largest_first`].
pub(crate) fn check_task(task: TaskView, scratch: Bytes, nodes: &[NodeSpec]) -> Result<(), Misfit> {
    let (name, constraint, size) = (task.name(), Constraint::of(task), least_memory(task, scratch));
    let is_named = |node: &NodeSpec| constraint.nodes.is_empty() || constraint.nodes.contains(&node.name);
    let message = match nodes.iter().find(|node| constraint.allows(&node.name, &Amount::from(*node))) {
        Some(largest) if size <= largest.memory_bytes => return Ok(()),
        Some(largest) => format!(
            "{name} needs {size}, but the largest node that it can use ({}) has {}. Lower its {}, or add a larger \
             node.",
            largest.name,
            largest.memory_bytes,
            keys_to_lower(scratch)
        ),
        None if nodes.is_empty() => "No node is up. Start an agent.".into(),
        None if !nodes.iter().any(is_named) => {
            let names: Vec<&str> =
                constraint.nodes.iter().take(MOST_NAMES).map(|node| node.as_str()).collect();
            format!(
                "{name} must run on {}, but no such node is up. Change its `nodes`, or start one.",
                names.join(" or ")
            )
        }
        None => {
            let wanted: Vec<String> =
                constraint.resources.iter().map(|(name, count)| format!("{count} {name}")).collect();
            format!(
                "{name} needs {}, but no node that it can use has that. Change its `resources`, or start an agent \
                 with --resource.",
                wanted.join(" and ")
            )
        }
    };
    Err(Misfit(message))
}
