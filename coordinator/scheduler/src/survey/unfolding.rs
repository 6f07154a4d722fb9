//! Expands the workflow's groups from the files as they are now.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::ids::TaskId;
use highwater_common::link::{Listed, ObjectAccess};
use highwater_common::workflow::remote::is_remote;
use highwater_common::workflow::{ExpansionInput, Listing, PathPattern, Source, Workflow, normalize};

use super::state::Unfolding;
use super::{Files, Survey, SurveyError};
use crate::provenance::{is_made_in_one_piece, own_parents};

/// Sorts the tasks of one file, or the members of one group, so that each comes after its parents among them.
pub(super) fn parents_first(workflow: &Workflow, tasks: Range<usize>) -> Vec<TaskId> {
    let (mut order, mut is_seen) = (Vec::with_capacity(tasks.len()), vec![false; tasks.len()]);
    // The flag is true once the task's parents have been put on the stack.
    let mut stack: Vec<(TaskId, bool)> =
        tasks.clone().rev().map(|at| (TaskId::from_index(at), false)).collect();
    while let Some((task, has_parents_listed)) = stack.pop() {
        if has_parents_listed {
            order.push(task);
        } else if !std::mem::replace(&mut is_seen[task.index() - tasks.start], true) {
            stack.push((task, true));
            let parents = workflow.task(task).written_parents().iter().rev();
            stack.extend(
                parents.filter(|parent| tasks.contains(&parent.index())).map(|parent| (*parent, false)),
            );
        }
    }
    order
}

/// The positions of the tasks that are written in the workflow's own file.
pub(super) fn top_level(workflow: &Workflow) -> Range<usize> {
    0..workflow.tasks.partition_point(|task| task.member.is_none())
}

pub(super) fn member_range(workflow: &Workflow, group: TaskId) -> Range<usize> {
    let members = workflow.tasks[group.index()].members.clone().unwrap_or_default();
    members.start as usize..members.end as usize
}

/// The outputs of the workflow's tasks, which tell this run's files from leftovers.
#[derive(Default)]
struct DeclaredOutputs {
    paths: HashSet<PathBuf>,
    tasks_seen: usize,
}

impl DeclaredOutputs {
    fn contains(&mut self, workflow: &Workflow, directory: &Path, output: &Path) -> bool {
        for task in workflow.task_ids().skip(self.tasks_seen).map(|id| workflow.task(id)) {
            if is_made_in_one_piece(task) && !task.is_switched_off() {
                let workdir = directory.join(task.workdir());
                let base = |path: &str| if is_remote(path) { directory } else { &workdir };
                self.paths.extend(task.outputs().iter().map(|path| normalize(&base(path).join(path))));
            }
        }
        self.tasks_seen = workflow.tasks.len();
        self.paths.contains(&normalize(output))
    }
}

impl Survey {
    pub(super) fn unfold(&mut self, files: &mut impl Files) -> Result<(), SurveyError> {
        self.unfold_among(top_level(self.workflow()), files, &mut DeclaredOutputs::default())?;
        self.add_new_tasks();
        Ok(())
    }

    fn unfold_among(
        &mut self,
        tasks: Range<usize>,
        files: &mut impl Files,
        outputs: &mut DeclaredOutputs,
    ) -> Result<(), SurveyError> {
        if tasks.clone().all(|at| is_made_in_one_piece(self.view(TaskId::from_index(at)))) {
            return Ok(());
        }
        for id in parents_first(self.workflow(), tasks) {
            if self.has_unknown_members(id) && !self.view(id).is_switched_off() {
                let unfolding = match self.read_items(id, files, outputs) {
                    Ok(listings) => match self.expand(id, ExpansionInput::Listings(&listings)) {
                        Ok(()) => Unfolding::Listed(listings),
                        Err(cause) => Unfolding::Failed(cause),
                    },
                    Err(SurveyError::Refused(cause)) => Unfolding::Failed(cause),
                    Err(error) => return Err(error),
                };
                self.unfoldings.insert(id, unfolding);
                if self.may_get_other_items(id) {
                    self.open.insert(id);
                }
            }
            self.unfold_among(member_range(self.workflow(), id), files, outputs)?;
        }
        Ok(())
    }

    pub(super) fn expand(&mut self, group: TaskId, input: ExpansionInput) -> Result<(), String> {
        let expansion = self.workflow().expand(group, input, &[])?;
        Arc::make_mut(&mut self.request.workflow).grow(expansion);
        Ok(())
    }

    fn read_items(
        &self,
        id: TaskId,
        files: &mut impl Files,
        outputs: &mut DeclaredOutputs,
    ) -> Result<Vec<Listing>, SurveyError> {
        let (group, sources) = (self.view(id), self.view(id).sources());
        if let Some(leader) = group.leaders().into_iter().find(|leader| self.has_unknown_members(*leader)) {
            return Err(SurveyError::Refused(format!(
                "the items of {} are not known",
                self.view(leader).name()
            )));
        }
        if sources.is_empty() {
            return Ok(Vec::new());
        }
        let Some(directory) = &self.request.directory else {
            return Err(SurveyError::Refused("its run has no folder yet to read its items from".into()));
        };
        let listed =
            files.list(group.nodes(), directory.join(group.workdir()), sources, ObjectAccess::of(group))?;
        let mut is_leftover =
            |output: &Path| !group.takes_leftovers() && !outputs.contains(self.workflow(), directory, output);
        Ok(listed
            .into_iter()
            .map(|listed| without_leftovers(listed, group.name(), &mut is_leftover))
            .collect())
    }

    /// Whether a task of the run could change the group's items before the group is expanded.
    fn may_get_other_items(&self, id: TaskId) -> bool {
        let group = self.view(id);
        let may_be_written = group.whole_parents().next().is_some() || self.request.directory.is_none();
        (may_be_written && !group.sources().is_empty())
            || group.leaders().iter().any(|it| self.open.contains(it))
    }

    /// Finds the groups whose members cannot be named before the run, given the tasks that are known to run.
    pub(super) fn find_unexpandable(&mut self) {
        for (&id, unfolding) in &self.unfoldings {
            let name = |other: TaskId| self.view(other).name();
            let leader =
                self.view(id).leaders().into_iter().find(|leader| self.unexpandable.contains_key(leader));
            let reason = match (self.running_writer_of_items(id), leader, unfolding) {
                (Some(writer), ..) => format!("its items are known once {} has run", name(writer)),
                (None, Some(leader), _) => format!("the items of {} are not known", name(leader)),
                (None, None, Unfolding::Failed(cause)) => cause.clone(),
                _ => continue,
            };
            self.unexpandable.insert(id, reason);
        }
    }

    /// Returns a parent that runs, and that writes one of the files from which the group reads its items. A parent
    /// that declares no outputs could write any file.
    fn running_writer_of_items(&self, id: TaskId) -> Option<TaskId> {
        let group = self.view(id);
        if group.sources().is_empty() {
            return None;
        }
        let workdir = self.workdir(group);
        let pattern_of = |source: &Source| match source {
            Source::Glob(glob) => PathPattern::of_glob(self.base_of(glob, &workdir), glob),
            Source::Lines(path) | Source::Sheet { path, .. } => {
                PathPattern::of_path(self.base_of(path, &workdir), path)
            }
        };
        let sources: Vec<PathPattern> = group.sources().iter().map(pattern_of).collect();
        group.lineage().flat_map(own_parents).find(|parent| self.may_write(*parent, &sources))
    }

    /// Whether a task runs and may write one of these files. A group whose members are known is judged by those.
    fn may_write(&self, id: TaskId, files: &[PathPattern]) -> bool {
        let task = self.view(id);
        if self.of(id).runs.is_none() {
            return false;
        }
        let outputs = task.possible_outputs(self.directory());
        let may_match =
            outputs.is_empty() || outputs.iter().any(|output| files.iter().any(|file| file.overlaps(output)));
        let has_known_members =
            task.is_expanded() && !is_made_in_one_piece(task) && !self.unexpandable.contains_key(&id);
        may_match && (!has_known_members || self.members(id).any(|member| self.may_write(member, files)))
    }
}

fn without_leftovers(listed: Listed, group: &str, is_leftover: &mut impl FnMut(&Path) -> bool) -> Listing {
    let Listed { mut listing, outputs } = listed;
    let leftovers: HashSet<usize> =
        outputs.iter().filter(|(_, output)| is_leftover(output)).map(|(row, _)| *row).collect();
    let first = leftovers.iter().min().and_then(|row| listing.rows.get(*row)?.first());
    if let Some(first) = first {
        let others =
            if leftovers.len() > 1 { format!(" and {} more", leftovers.len() - 1) } else { String::new() };
        listing.notices.push(format!(
            "{group}: it was not given {first}{others}, which only an earlier run had made. `leftovers: true` takes \
             such files."
        ));
    }
    let rows = listing.rows.into_iter().enumerate().filter(|(row, _)| !leftovers.contains(row));
    Listing { rows: rows.map(|(_, values)| values).collect(), ..listing }
}
