//! Whether a task could ever be placed, and the words for why not.

use highwater_common::api::{Bounds, NodeSpec};
use highwater_common::link::LEARNED_FLOOR;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Memory, TaskView, Workflow};

use crate::amount::Amount;
use crate::lane::Constraint;
use crate::{pipes, scratch};

/// A task that can never start as things are.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Misfit(pub(crate) String);

/// Refuses a fixed size above the run's own bound, which no new node would help.
pub fn check_bounds(workflow: &Workflow, bounds: Bounds) -> Result<(), Misfit> {
    let scratch = scratch::size_of(workflow);
    for task in workflow.task_ids().map(|id| workflow.task(id)) {
        let (size, key) = least(task, task.scratch().map_or(Bytes::ZERO, |_| scratch));
        if let Some(bound) = bounds.memory_bytes
            && size > bound
        {
            let name = task.name();
            return Err(Misfit(format!(
                "{name} needs {size}, but the run is bounded to {bound}. Lower its {key}, or raise --memory."
            )));
        }
    }
    Ok(())
}

/// Refuses a task that none of these nodes could hold.
pub fn check_nodes(workflow: &Workflow, nodes: &[NodeSpec]) -> Result<(), Misfit> {
    let mut by_size = nodes.to_vec();
    by_size.sort_by_key(|node| std::cmp::Reverse(node.memory_bytes));
    let (scratch, mut tasks) = (scratch::size_of(workflow), workflow.task_ids().map(|id| workflow.task(id)));
    tasks
        .find_map(|task| misfit(task, task.scratch().map_or(Bytes::ZERO, |_| scratch), &by_size))
        .map_or(Ok(()), Err)
}

/// The least that a task can start with beside so much scratch, and the keys that set that.
pub(crate) fn least(task: TaskView, scratch: Bytes) -> (Bytes, &'static str) {
    let own = match task.memory() {
        _ if task.steps().len() > 0 => task.steps().map(|step| pipes::least(step, None)).sum(),
        Memory::Fixed(size) => size,
        Memory::Learned { .. } => LEARNED_FLOOR.min(scratch),
    };
    (own + scratch, if scratch == Bytes::ZERO { "`memory`" } else { "`scratch` or `memory`" })
}

/// `nodes` has the most memory first.
pub(crate) fn misfit(task: TaskView, scratch: Bytes, nodes: &[NodeSpec]) -> Option<Misfit> {
    let (name, constraint) = (task.name(), Constraint::of(task));
    let named = |node: &NodeSpec| constraint.nodes.is_empty() || constraint.nodes.contains(&node.name);
    let largest = nodes.iter().find(|node| constraint.allows(&node.name, &capacity(node)));
    let message = match (largest, least(task, scratch)) {
        (Some(node), (size, key)) if size > node.memory_bytes => format!(
            "{name} needs {size}, but the largest node that it can use ({}) has {}. Lower its {key}, or add a \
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
