//! Whether a task could ever be placed, and the words for why not.

use highwater_common::api::{Bounds, NodeSpec};
use highwater_common::workflow::{Memory, TaskView, Workflow};

use crate::amount::Amount;
use crate::lane::Constraint;

/// A task that can never start as things are.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Misfit(String);

/// Refuses a fixed size above the run's own bound, which no new node would help.
pub fn check_bounds(workflow: &Workflow, bounds: Bounds) -> Result<(), Misfit> {
    for task in workflow.task_ids().map(|id| workflow.task(id)) {
        if let (Memory::Fixed(size), Some(bound)) = (task.memory(), bounds.memory_bytes)
            && size > bound
        {
            let name = task.name();
            return Err(Misfit(format!(
                "{name} needs {size}, but the run is bounded to {bound}. Lower its `memory`, or raise --memory."
            )));
        }
    }
    Ok(())
}

/// Refuses a task that none of these nodes could hold.
pub fn check_nodes(workflow: &Workflow, nodes: &[NodeSpec]) -> Result<(), Misfit> {
    let mut by_size = nodes.to_vec();
    by_size.sort_by_key(|node| std::cmp::Reverse(node.memory_bytes));
    workflow.task_ids().find_map(|id| misfit(workflow.task(id), &by_size)).map_or(Ok(()), Err)
}

/// `nodes` has the most memory first.
pub(crate) fn misfit(task: TaskView, nodes: &[NodeSpec]) -> Option<Misfit> {
    let (name, constraint) = (task.name(), Constraint::of(task));
    let named = |node: &NodeSpec| constraint.nodes.is_empty() || constraint.nodes.contains(&node.name);
    let largest = nodes.iter().find(|node| constraint.allows(&node.name, &capacity(node)));
    let message = match (largest, task.memory()) {
        (Some(node), Memory::Fixed(size)) if size > node.memory_bytes => format!(
            "{name} needs {size}, but the largest node that it can use ({}) has {}. Lower its `memory`, or add a \
             larger node.",
            node.name, node.memory_bytes
        ),
        (Some(_), _) => return None,
        (None, _) if nodes.is_empty() => "No node is up. Start an agent.".into(),
        (None, _) if !nodes.iter().any(named) => {
            let names: Vec<&str> = constraint.nodes.iter().take(8).map(|node| node.as_str()).collect();
            format!(
                "{name} must run on {}, but no such node is up. Change its `nodes`, or start one.",
                names.join(" or ")
            )
        }
        (None, _) => {
            let wanted: Vec<String> =
                constraint.resources.iter().map(|(name, count)| format!("{count} {name}")).collect();
            format!(
                "{name} needs {}, but no node that it can use has that. Change its `resources`, or start an agent \
                 with --resource.",
                wanted.join(" and ")
            )
        }
    };
    Some(Misfit(message))
}

pub(crate) fn capacity(node: &NodeSpec) -> Amount {
    Amount { memory: node.memory_bytes, cpus: node.cpus, resources: node.resources.clone() }
}
