//! Expands every group of a workflow that is only planned, as a run would if all its files were there now.

use std::sync::Arc;

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Findings, Pattern};

use super::Question;
use crate::choices::{self, Room};
use crate::fit::{self, Misfit};
use crate::lane::Constraint;
use crate::sizing::Subject;

/// Stands in for the size of a file to split that does not exist yet.
const UNKNOWN_SIZE: Bytes = Bytes::gib(1);

/// Gives the names of the groups whose items are not known.
pub fn expand_all(question: &mut Question) -> Result<Vec<String>, Misfit> {
    if !question.workflow.task_ids().any(|id| question.workflow.task(id).is_folded()) {
        return Ok(Vec::new());
    }
    let workflow = Arc::make_mut(&mut question.workflow);
    let unlisted = workflow.unfold(|group, _| question.listings.remove(group.name())).map_err(Misfit)?;
    let capacities: Vec<_> = question.nodes.iter().map(|node| (&node.name, fit::capacity(node))).collect();
    for id in workflow.task_ids() {
        let task = workflow.task(id);
        let Some(pattern) = task.pattern().filter(|_| task.is_folded()) else { continue };
        let (kind, constraint) = (task.kind(question.owner), Constraint::of(task));
        let nodes = capacities.iter().filter(|(name, capacity)| constraint.allows(name, capacity));
        let room = Room::of(nodes.map(|(_, capacity)| capacity), question.bounds);
        let input = question.input_sizes.get(task.name()).copied();
        let subject = Subject { task, kind: &kind, input, exceeded: None, seen: Bytes::ZERO, sampled: None };
        let (size, history, setting) =
            (input.unwrap_or(UNKNOWN_SIZE), &mut question.history, &mut Vec::new());
        let findings = if let Pattern::Split(split) = pattern {
            Findings::Parts {
                size,
                parts: split.parts.unwrap_or_else(|| choices::parts(subject, size, &room, history)),
            }
        } else {
            setting.push(choices::setting(subject, &room, history));
            Findings::Settings { values: setting, are_trials: false }
        };
        let parents: Vec<TaskId> = task.parents().to_vec();
        let expansion = workflow
            .expand(id, findings, &parents)
            .map_err(|cause| Misfit(format!("{}: {cause}", task.name())))?;
        workflow.grow(expansion);
    }
    Ok(unlisted)
}
