//! Expands every group of a workflow, as a run would if all its files were there now.

use std::sync::Arc;

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{ExpansionInput, Pattern};

use super::DryRun;
use crate::amount::Amount;
use crate::constraint::Constraint;
use crate::fit::Misfit;
use crate::kinds::TaskFacts;
use crate::kinds::choices::{self, Room};

/// A file to split that does not exist yet is taken to have this size.
const UNKNOWN_SIZE: Bytes = Bytes::gib(1);

/// Returns the names of the groups whose items are not known.
pub fn expand_all(request: &mut DryRun) -> Result<Vec<String>, Misfit> {
    if !request.workflow.task_ids().any(|id| request.workflow.task(id).is_unexpanded()) {
        return Ok(Vec::new());
    }
    let workflow = Arc::make_mut(&mut request.workflow);
    let unlisted = workflow.expand_all(|group, _| request.listings.remove(group.name())).map_err(Misfit)?;
    // What is left are the `split` and `tune` groups, for which the scheduler has a choice to make.
    let capacities: Vec<_> = request.nodes.iter().map(|node| (&node.name, Amount::from(node))).collect();
    for id in workflow.task_ids() {
        let task = workflow.task(id);
        let Some(pattern) = task.pattern().filter(|_| task.is_unexpanded() && !task.is_switched_off()) else {
            continue;
        };
        let (kind, constraint) = (task.kind(request.owner), Constraint::of(task));
        let nodes = capacities.iter().filter(|(name, capacity)| constraint.allows(name, capacity));
        let room = Room::of(nodes.map(|(_, capacity)| capacity), request.bounds);
        let facts = TaskFacts::untried(task, &kind, request.input_sizes.get(task.name()).copied());
        let settings;
        let expansion_input = if let Pattern::Split(split) = pattern {
            let size = facts.input.unwrap_or(UNKNOWN_SIZE);
            let parts =
                split.parts.unwrap_or_else(|| choices::parts(facts, size, &room, &mut request.history));
            ExpansionInput::Parts { size, parts }
        } else {
            settings = [choices::setting(facts, &room, &mut request.history)];
            ExpansionInput::Settings { values: &settings, are_trials: false }
        };
        let parents: Vec<TaskId> = task.parents().to_vec();
        let expansion = workflow
            .expand(id, expansion_input, &parents)
            .map_err(|cause| Misfit(format!("{}: {cause}", task.name())))?;
        workflow.grow(expansion);
    }
    Ok(unlisted)
}
