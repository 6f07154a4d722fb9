//! Finds the tasks that would be skipped, and has nodes compare the others with their last success.

use highwater_common::ids::TaskId;
use highwater_common::link::{Examinee, Finding, Shape, Stale};
use highwater_common::workflow::remote::DATASETS_FOLDER;
use highwater_common::workflow::{ExpansionInput, Pattern, TaskView, When};

use super::state::{Skip, Surveyed, Unfolding};
use super::unfolding::{member_range, parents_first};
use super::{Files, Survey, SurveyError};
use crate::provenance::{examinee, is_made_in_one_piece};

impl Survey {
    /// Looks at every task that the run needs.
    pub fn examine(&mut self, files: &mut impl Files) -> Result<(), SurveyError> {
        if self.request.directory.is_none() {
            return Ok(());
        }
        let is_due = |id: &TaskId| self.is_in_run(*id) && is_made_in_one_piece(self.view(*id));
        let due: Vec<TaskId> = self.workflow().task_ids().filter(is_due).collect();
        self.examine_each(&due, files)?;
        let is_unfinished = |id: &TaskId| self.view(*id).is_unexpanded() && self.done(*id).is_none();
        let groups: Vec<TaskId> = due.into_iter().filter(is_unfinished).collect();
        let members = self.expand_as_before(groups, files)?;
        self.examine_each(&members, files)
    }

    fn examine_each(&mut self, tasks: &[TaskId], files: &mut impl Files) -> Result<(), SurveyError> {
        for (task, finding) in self.findings(tasks, files, |_| {})? {
            self.of_mut(task).finding = Some(allowing_for_datasets(self.view(task), finding));
        }
        Ok(())
    }

    /// `adjust` may change how each task is described.
    pub(super) fn findings(
        &self,
        tasks: &[TaskId],
        files: &mut impl Files,
        adjust: impl Fn(&mut Examinee),
    ) -> Result<Vec<(TaskId, Finding)>, SurveyError> {
        let mut findings = Vec::with_capacity(tasks.len());
        for (nodes, tasks) in self.by_nodes(tasks.iter().copied()) {
            let describe = |id: &TaskId| {
                let mut described = examinee(self.workflow(), self.view(*id));
                adjust(&mut described);
                described
            };
            let found = files.examine(&nodes, &mut tasks.iter().map(describe))?;
            findings.extend(tasks.into_iter().zip(found));
        }
        Ok(findings)
    }

    /// Expands each `split` and `tune` as it was expanded the last time, and returns the new members.
    fn expand_as_before(
        &mut self,
        groups: Vec<TaskId>,
        files: &mut impl Files,
    ) -> Result<Vec<TaskId>, SurveyError> {
        let mut members = Vec::new();
        for (nodes, groups) in self.by_nodes(groups) {
            let shapes =
                files.shapes(&nodes, groups.iter().map(|id| self.view(*id).name().into()).collect())?;
            for (group, shape) in groups.into_iter().zip(shapes) {
                let Some(shape) = shape.filter(|shape| still_allows(self.view(group), shape)) else {
                    continue;
                };
                if self.expand(group, input_of(&shape)).is_ok() {
                    self.unfoldings.insert(group, Unfolding::Shaped(shape));
                    members.extend(self.members(group).map(|member| (member, group)));
                }
            }
        }
        self.add_new_tasks();
        for &(member, group) in &members {
            *self.of_mut(member) = Surveyed { wanted: self.of(group).wanted, ..Surveyed::default() };
        }
        Ok(members.into_iter().map(|(member, _)| member).collect())
    }

    /// Works out which of these tasks a run would skip if nothing failed. `of_group` is why their group is skipped.
    pub(super) fn find_skipped_among(&mut self, tasks: std::ops::Range<usize>, of_group: Option<Skip>) {
        for id in parents_first(self.workflow(), tasks) {
            let skip = of_group.or_else(|| self.own_skip(id));
            self.of_mut(id).skip = skip;
            if !self.view(id).is_expanded() {
                continue;
            }
            self.find_skipped_among(member_range(self.workflow(), id), skip);
            // A group that follows another goes on although all its items are skipped.
            if self.view(id).leader().is_none()
                && self.members(id).all(|member| self.of(member).skip.is_some())
            {
                self.of_mut(id).skip = skip.or(self.members(id).next().and_then(|first| self.of(first).skip));
            }
        }
    }

    fn own_skip(&self, id: TaskId) -> Option<Skip> {
        let task = self.view(id);
        if task.is_switched_off() {
            return Some(Skip::SwitchedOff);
        }
        if task.when() == When::Failure {
            return Some(Skip::NothingFailed);
        }
        let written = if task.is_written() { task.written_parents() } else { &[] };
        let mut parents = written.iter().copied().chain(task.item_parents());
        parents
            .find(|parent| self.of(*parent).skip.is_some() && task.is_skipped_with(*parent))
            .map(Skip::With)
    }
}

/// A node looks for a dataset among its files, and finds none. A task that uses one is never reused.
fn allowing_for_datasets(task: TaskView, finding: Finding) -> Finding {
    let Some((_, name)) = task.dataset_inputs().chain(task.dataset_outputs()).next() else { return finding };
    let (input_size, missing_input, missing_output) = match finding {
        Finding::Stale(stale) => (stale.input_size, stale.missing_input, stale.missing_output),
        Finding::Done(_) => (None, None, None),
    };
    Finding::Stale(Stale {
        because: format!("it uses mem://{name}, and a task with a dataset is never reused"),
        has_succeeded: false,
        input_size,
        missing_input: missing_input.filter(|path| !path.starts_with(DATASETS_FOLDER)),
        missing_output,
    })
}

fn still_allows(group: TaskView, shape: &Shape) -> bool {
    match (group.pattern(), shape) {
        (Some(Pattern::Split(split)), Shape::Parts { parts, .. }) => {
            split.parts.is_none_or(|own| own == *parts)
        }
        (Some(Pattern::Tune(tune)), Shape::Setting(values)) => {
            tune.len() == values.len() && tune.iter().zip(values).all(|((_, all), value)| all.contains(value))
        }
        _ => false,
    }
}

pub fn input_of(shape: &Shape) -> ExpansionInput<'_> {
    match shape {
        Shape::Parts { size, parts } => ExpansionInput::Parts { size: *size, parts: *parts },
        Shape::Setting(values) => {
            ExpansionInput::Settings { values: std::slice::from_ref(values), are_trials: false }
        }
    }
}
