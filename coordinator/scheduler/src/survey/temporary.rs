//! Finds the temporary outputs that have been removed, and that a task which runs needs again.
//!
//! A task needs those that its `inputs` cover. If it waits for a parent and declares none of that parent's outputs,
//! it could read any of them, and so it needs them all.

use std::collections::HashSet;

use highwater_common::ids::TaskId;
use highwater_common::workflow::{Input, PathIndex, PathPattern, Role, TaskView};

use super::Survey;
use super::state::Cause;
use crate::provenance::{is_made_in_one_piece, own_parents};

pub(super) struct MissingFiles {
    /// The tasks that lack a temporary output, and the groups that contain those.
    lacking: HashSet<TaskId>,
    /// Each output of the workflow, with its task and its index there. It is built when it is first needed.
    outputs: Option<PathIndex<(TaskId, usize)>>,
    /// The tasks and groups whose temporary outputs are all needed.
    wholly_needed: HashSet<TaskId>,
}

fn is_part(task: TaskView) -> bool {
    matches!(task.role(), Some(Role::Part(_)))
}

fn missing(survey: &Survey, task: TaskId) -> &[usize] {
    survey.done(task).map_or(&[], |done| &done.missing)
}

impl MissingFiles {
    pub fn new(survey: &Survey) -> Self {
        let makers = survey.workflow().task_ids().filter(|task| !missing(survey, *task).is_empty());
        let lacking = makers.flat_map(|task| survey.view(task).lineage()).map(|task| task.id()).collect();
        Self { lacking, outputs: None, wholly_needed: HashSet::new() }
    }

    /// Returns the tasks that have to run again because these readers do.
    pub fn makers_needed_by(&mut self, survey: &Survey, readers: &[TaskId]) -> Vec<(TaskId, Cause)> {
        let mut needed = Vec::new();
        if self.lacking.is_empty() {
            return needed;
        }
        for &reader in readers.iter().filter(|reader| !survey.view(**reader).is_expanded()) {
            self.add_for_task(survey, reader, &mut needed);
        }
        // Other items could read other files than those that the survey has seen the members declare.
        for &group in survey.unfoldings.keys() {
            if survey.is_in_run(group) && survey.unexpandable.contains_key(&group) {
                let task = survey.view(group);
                for parent in task.lineage().flat_map(own_parents).chain(task.leaders()) {
                    self.add_all_of(survey, parent, group, &mut needed);
                }
            }
        }
        needed.retain(|(maker, _)| survey.of(*maker).runs.is_none());
        needed
    }

    fn add_for_task(&mut self, survey: &Survey, reader: TaskId, needed: &mut Vec<(TaskId, Cause)>) {
        let (task, outputs) =
            (survey.view(reader), self.outputs.get_or_insert_with(|| index_outputs(survey)));
        let workdir = survey.workdir(task);
        let mut declared = HashSet::new();
        for input in task.inputs().iter().filter(|_| is_made_in_one_piece(task)) {
            let pattern = match input {
                Input::Path(path) => PathPattern::of_path(&workdir, path),
                Input::Glob { glob } => PathPattern::of_glob(&workdir, glob),
            };
            for &(maker, output) in outputs.search(&pattern).values {
                declared.extend(survey.view(maker).lineage().map(|task| task.id()));
                if missing(survey, maker).contains(&output) {
                    needed.push((maker, Cause::NeededBy(reader, output)));
                }
            }
        }
        // The join of a `split` reads only the parts, which have read the inputs of the whole.
        let levels = if matches!(task.role(), Some(Role::Join(_))) { 1 } else { usize::MAX };
        for parent in task.lineage().take(levels).flat_map(own_parents) {
            if !declared.contains(&parent) {
                self.add_all_of(survey, parent, reader, needed);
            }
        }
    }

    fn add_all_of(
        &mut self,
        survey: &Survey,
        parent: TaskId,
        reader: TaskId,
        needed: &mut Vec<(TaskId, Cause)>,
    ) {
        if !self.lacking.contains(&parent) || !self.wholly_needed.insert(parent) {
            return;
        }
        if let Some(output) = missing(survey, parent).first() {
            needed.push((parent, Cause::NeededBy(reader, *output)));
        }
        // The parts of a `split` are read only by its join.
        for member in survey.members(parent).filter(|member| !is_part(survey.view(*member))) {
            self.add_all_of(survey, member, reader, needed);
        }
    }
}

fn index_outputs(survey: &Survey) -> PathIndex<(TaskId, usize)> {
    let tasks = survey.workflow().task_ids().map(|id| survey.view(id));
    let makers = tasks.filter(|task| is_made_in_one_piece(*task) && !task.is_expanded() && !is_part(*task));
    let outputs = makers.flat_map(|task| {
        survey.output_patterns(task).into_iter().zip((0..).map(move |output| (task.id(), output)))
    });
    outputs.collect()
}
