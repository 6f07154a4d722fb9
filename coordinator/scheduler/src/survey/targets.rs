//! Finds the tasks that targets name, and all that those need.

use std::collections::{HashMap, HashSet};

use highwater_common::ids::TaskId;
use highwater_common::text::{did_you_mean, excerpt};
use highwater_common::workflow::remote::{local_path, with_urls};
use highwater_common::workflow::{PathIndex, PathPattern};

use super::state::{Cause, Unfolding, Wanted};
use super::unfolding::top_level;
use super::{Files, Survey, SurveyError, SurveyRequest};
use crate::provenance::{is_made_in_one_piece, own_parents};

/// The tasks that some targets name.
#[derive(Default)]
struct Named {
    tasks: Vec<TaskId>,
    /// Those of the tasks whose temporary outputs are asked for: by a name, or by the path of such an output.
    with_temporary: Vec<TaskId>,
    /// The groups that may turn out to have a target among their members.
    groups: Vec<TaskId>,
    unmet: Vec<(String, Vec<TaskId>)>,
}

/// Whether a name is that of a member of this group, at any depth.
fn is_inside(name: &str, group: &str) -> bool {
    name.strip_prefix(group).is_some_and(|rest| rest.starts_with(['[', '/']))
}

impl Survey {
    /// Expands the workflow, and finds what the request's targets need. It asks `files` only for items.
    pub fn select(request: SurveyRequest, files: &mut impl Files) -> Result<Self, SurveyError> {
        let mut survey = Self::new(request);
        survey.unfold(files)?;
        survey.find_skipped_among(top_level(survey.workflow()), None);
        let forced = survey.find(&survey.request.forced)?;
        survey.unmet_targets = forced.unmet;
        for &task in &forced.tasks {
            survey.of_mut(task).is_forced = true;
        }
        if survey.request.targets.is_empty() {
            survey.tasks.iter_mut().for_each(|task| task.wanted = Wanted::Wholly);
            return Ok(survey);
        }
        let Named { tasks, with_temporary, groups, unmet } = survey.find(&survey.request.targets)?;
        survey.unmet_targets.extend(unmet);
        for task in with_temporary {
            survey.of_mut(task).keeps_temporary = true;
        }
        let partly = groups.into_iter().chain(forced.groups).map(|group| (group, Wanted::Partly));
        survey.want(tasks.into_iter().map(|task| (task, Wanted::Wholly)).chain(partly).collect());
        let also_forced = forced.tasks.into_iter().filter(|task| survey.of(*task).wanted == Wanted::No);
        survey.want(also_forced.map(|task| (task, Wanted::Wholly)).collect());
        Ok(survey)
    }

    /// Refuses a target that only new items could have met, if the run is not going to read any.
    pub(super) fn check_unmet_targets(&self) -> Result<(), SurveyError> {
        let mut may_differ = HashSet::new();
        for (&group, unfolding) in &self.unfoldings {
            let is_read_again = matches!(self.of(group).runs, Some(Cause::After(_)))
                || matches!(unfolding, Unfolding::Failed(_));
            let has_such_leader = self.view(group).leaders().iter().any(|leader| may_differ.contains(leader));
            if self.open.contains(&group) && (is_read_again || has_such_leader) {
                may_differ.insert(group);
            }
        }
        match self.unmet_targets.iter().find(|(_, groups)| !groups.iter().any(|it| may_differ.contains(it))) {
            Some((target, _)) => Err(SurveyError::Refused(self.no_such_target(target))),
            None => Ok(()),
        }
    }

    /// A target is tried as a name first, and then as a path.
    fn find(&self, targets: &[String]) -> Result<Named, SurveyError> {
        if targets.is_empty() {
            return Ok(Named::default());
        }
        let mut found = self.find_names(targets);
        let mut named = Named { with_temporary: found.concat(), ..Named::default() };
        let paths = (0..targets.len()).filter(|at| found[*at].is_empty());
        let paths: PathIndex<usize> = paths.map(|at| (self.pattern_of_target(&targets[at]), at)).collect();
        if !paths.patterns().is_empty() {
            let makers = self.workflow().task_ids().map(|id| self.view(id));
            for task in makers.filter(|task| is_made_in_one_piece(*task) && !task.is_sandboxed()) {
                for (index, output) in self.output_patterns(task).iter().enumerate() {
                    for &at in paths.search(output).values {
                        found[at].push(task.id());
                        if task.temporary_outputs().contains(&index) {
                            named.with_temporary.push(task.id());
                        }
                    }
                }
            }
        }
        for (target, tasks) in targets.iter().zip(found) {
            let groups: Vec<TaskId> =
                self.open.iter().copied().filter(|group| self.could_have(*group, target)).collect();
            if tasks.is_empty() && groups.is_empty() {
                return Err(SurveyError::Refused(self.no_such_target(target)));
            }
            if tasks.is_empty() {
                named.unmet.push((target.clone(), groups.clone()));
            }
            named.tasks.extend(tasks);
            named.groups.extend(groups);
        }
        Ok(named)
    }

    /// `align[s1]` names that member, or else all members whose first item is `s1`, such as `align[s1,L2]`.
    fn find_names(&self, targets: &[String]) -> Vec<Vec<TaskId>> {
        let mut exact: HashMap<&str, Vec<TaskId>> =
            targets.iter().map(|name| (&**name, Vec::new())).collect();
        let starts = targets.iter().filter_map(|name| name.strip_suffix(']'));
        let mut by_start: HashMap<&str, Vec<TaskId>> = starts.map(|start| (start, Vec::new())).collect();
        for id in self.workflow().task_ids() {
            let name = self.view(id).name();
            if let Some(tasks) = exact.get_mut(name) {
                tasks.push(id);
            }
            for (comma, _) in name.match_indices(',') {
                if let Some(tasks) = by_start.get_mut(&name[..comma]) {
                    tasks.push(id);
                }
            }
        }
        let tasks_of = |target: &String| match (&exact[target.as_str()], target.strip_suffix(']')) {
            (tasks, Some(start)) if tasks.is_empty() => by_start[start].clone(),
            (tasks, _) => tasks.clone(),
        };
        targets.iter().map(tasks_of).collect()
    }

    /// Whether a member of the group could have this name or this output, given the right item.
    fn could_have(&self, group: TaskId, target: &str) -> bool {
        let (group, pattern) = (self.view(group), self.pattern_of_target(target));
        is_inside(target, group.name())
            || group.possible_outputs(self.directory()).iter().any(|output| output.overlaps(&pattern))
    }

    fn pattern_of_target(&self, target: &str) -> PathPattern {
        let target = &*local_path(target);
        if target.contains(['*', '?']) {
            PathPattern::of_glob(self.directory(), target)
        } else {
            PathPattern::of_path(self.directory(), target)
        }
    }

    fn no_such_target(&self, target: &str) -> String {
        for (group, unfolding) in &self.unfoldings {
            if let Unfolding::Failed(cause) = unfolding
                && self.could_have(*group, target)
            {
                return format!("{}: {cause}", self.view(*group).name());
            }
        }
        let tasks = self.workflow().task_ids().map(|id| self.view(id));
        let known = tasks.flat_map(|task| {
            let outputs = if is_made_in_one_piece(task) { task.outputs() } else { &[] };
            [task.name()].into_iter().chain(outputs.iter().map(String::as_str))
        });
        let (name, hint) = (&self.workflow().name, with_urls(did_you_mean(&local_path(target), known)));
        let hint = if hint.is_empty() { ". `--dry-run` lists its tasks".into() } else { hint };
        format!("{name} has no task or output {}{hint}", excerpt(target))
    }

    /// Marks these tasks as wanted, and all that they need.
    fn want(&mut self, mut due: Vec<(TaskId, Wanted)>) {
        while let Some((id, wanted)) = due.pop() {
            if self.of(id).wanted >= wanted {
                continue;
            }
            self.of_mut(id).wanted = wanted;
            let task = self.view(id);
            due.extend(task.group().map(|group| (group.id(), Wanted::Partly)));
            due.extend(own_parents(task).into_iter().map(|parent| (parent, Wanted::Wholly)));
            for leader in task.leaders() {
                // A member that is left out cannot be taken back. An open leader is surveyed again once its items
                // are known, but of any other, the items that an open follower will need cannot be told in time.
                let needs_all = self.open.contains(&id) && !self.open.contains(&leader);
                due.push((leader, if needs_all { Wanted::Wholly } else { Wanted::Partly }));
            }
            if wanted == Wanted::Wholly {
                due.extend(self.members(id).map(|member| (member, Wanted::Wholly)));
            }
        }
    }
}
