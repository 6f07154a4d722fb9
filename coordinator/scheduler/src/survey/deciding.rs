//! Works out which tasks run, and puts the reasons into words.
//!
//! Whatever comes after a task that runs, runs too. That also holds when a task runs only to make a temporary file
//! again, because the file may come out differently, and all its readers must have seen the same file.

use highwater_common::ids::TaskId;
use highwater_common::link::{Finding, ResultId};
use highwater_common::workflow::TaskView;

use super::state::{Cause, Skip, Wanted};
use super::temporary::MissingFiles;
use super::{Survey, SurveyError};
use crate::provenance::{own_parents, upstream};

fn why_never_reused(task: TaskView) -> Option<String> {
    if task.scratch().is_some() {
        return Some("scratch is not kept between runs".into());
    }
    let is_outer_run = task.inputs().is_empty() && task.command_texts().join(" ").contains("highwater run ");
    is_outer_run
        .then(|| "it has no inputs, and only the workflow that it runs can tell what has changed".into())
}

impl Survey {
    /// Call it after [`Self::examine`].
    pub fn decide(&mut self) -> Result<(), SurveyError> {
        let results = self.results();
        let causes = self.workflow().task_ids().filter_map(|id| Some((id, self.own_cause(id, &results)?)));
        let mut due: Vec<(TaskId, Cause)> = causes.collect();
        let mut missing = MissingFiles::new(self);
        while !due.is_empty() {
            let newly_running = self.mark_running(due);
            self.find_unexpandable();
            due = missing.makers_needed_by(self, &newly_running);
        }
        self.sum_up_groups();
        self.check_unmet_targets()
    }

    /// Returns the id of each task's earlier result.
    pub(super) fn results(&self) -> Vec<ResultId> {
        let mut results = vec![ResultId::default(); self.tasks.len()];
        // Members come after their group.
        for id in self.workflow().task_ids().rev() {
            results[id.index()] = match self.done(id) {
                Some(done) if !self.view(id).is_expanded() => done.result,
                _ => self.members(id).map(|member| results[member.index()]).sum(),
            };
        }
        results
    }

    /// Returns why a task has to run even if none of its parents does.
    fn own_cause(&self, id: TaskId, results: &[ResultId]) -> Option<Cause> {
        let task = self.view(id);
        if !self.is_in_run(id) || task.is_expanded() {
            return None;
        }
        if self.has_unknown_members(id) {
            return Some(Cause::Unexpanded);
        }
        if !self.request.resume {
            return Some(Cause::NotResumed);
        }
        // A run is surveyed again after a restart, by which time it may have run the forced task.
        let has_run_already = self.done(id).is_some_and(|done| done.run == self.request.run);
        if !has_run_already && task.lineage().any(|task| self.of(task.id()).is_forced) {
            return Some(Cause::Forced);
        }
        match self.done(id) {
            Some(_) if why_never_reused(task).is_some() => Some(Cause::Stale),
            Some(done) if done.upstream == upstream(task, |parent| results[parent.index()]) => {
                let is_asked_for = task.lineage().any(|task| self.of(task.id()).keeps_temporary);
                let mut missing =
                    done.missing.iter().filter(|at| is_asked_for && task.temporary_outputs().contains(at));
                missing.next().map(|output| Cause::AskedFor(*output))
            }
            Some(_) => Some(Cause::OtherUpstream),
            None => Some(Cause::Stale),
        }
    }

    /// Marks these tasks as running, with their groups and all that comes after them. Returns the tasks that were
    /// not marked before.
    pub(super) fn mark_running(&mut self, mut due: Vec<(TaskId, Cause)>) -> Vec<TaskId> {
        let mut newly_running = Vec::new();
        // All of these get their own cause, before any gets one from a parent.
        due.reverse();
        let mut later = Vec::new();
        while let Some((id, cause)) = due.pop().or_else(|| later.pop()) {
            let task = self.of(id);
            let is_after_parent = matches!(cause, Cause::After(_));
            let reaches_members = is_after_parent && matches!(task.runs, None | Some(Cause::Members));
            let is_new = task.runs.is_none();
            if task.wanted == Wanted::No
                || task.skip == Some(Skip::SwitchedOff)
                || !(is_new || reaches_members)
            {
                continue;
            }
            self.of_mut(id).runs = Some(cause);
            newly_running.push(id);
            if reaches_members {
                later.extend(self.members(id).map(|member| (member, cause)));
            }
            if is_new {
                later.extend(self.view(id).group().map(|group| (group.id(), Cause::Members)));
                later.extend(self.children[id.index()].iter().map(|child| (*child, Cause::After(id))));
            }
        }
        newly_running
    }

    /// Returns why a task runs. `ran` follows the name of a parent that runs, as in `align has run since`.
    pub(super) fn runs_because(&self, id: TaskId, ran: &str) -> Option<String> {
        let task = self.view(id);
        let name = |other: TaskId| self.view(other).name();
        let stale = if let Some(Finding::Stale(stale)) = &self.of(id).finding { Some(stale) } else { None };
        Some(match self.of(id).runs? {
            _ if !self.request.resume => return None,
            Cause::NotResumed => return None,
            // A `split` or a `tune` runs for the reason of its first member that does.
            _ if task.is_expanded() => {
                return self.members(id).find_map(|member| self.runs_because(member, ran));
            }
            Cause::Members => return None,
            Cause::Forced => "it was forced".into(),
            Cause::AskedFor(output) => format!("its temporary output {} is a target", task.outputs()[output]),
            Cause::NeededBy(reader, output) => {
                format!("{} needs its temporary output {}", name(reader), task.outputs()[output])
            }
            Cause::Stale if stale.is_some_and(|stale| !stale.has_succeeded) => stale?.because.clone(),
            Cause::After(parent) => format!("{} {ran}", name(parent)),
            cause => match (self.outdating_parent(id), cause) {
                (Some(parent), _) if self.of(parent).runs.is_some() => format!("{} {ran}", name(parent)),
                (Some(parent), _) => format!("{} has run since", name(parent)),
                (None, Cause::OtherUpstream) => "its parents' items changed".into(),
                (None, Cause::Unexpanded) => return None,
                (None, _) => stale.map(|stale| stale.because.clone()).or_else(|| why_never_reused(task))?,
            },
        })
    }

    /// Returns a parent that runs for a reason of its own, or else one that has run since this task did.
    fn outdating_parent(&self, id: TaskId) -> Option<TaskId> {
        let parents: Vec<TaskId> = self.view(id).lineage().flat_map(own_parents).collect();
        let runs_by_itself = |parent: &&TaskId| self.of(**parent).runs_by_itself;
        let is_newer = |parent: &&TaskId| {
            self.done(id).is_some() && self.of(**parent).last_end_ns > self.of(id).last_end_ns
        };
        parents.iter().find(runs_by_itself).or_else(|| parents.iter().find(is_newer)).copied()
    }

    /// Works out the facts of each group that [`Self::outdating_parent`] asks for.
    fn sum_up_groups(&mut self) {
        for id in self.workflow().task_ids().rev() {
            let runs_by_itself = match self.of(id).runs {
                Some(Cause::NeededBy(..)) | None => false,
                Some(Cause::Members) => self.members(id).any(|member| self.of(member).runs_by_itself),
                Some(_) => true,
            };
            let of_members = self.members(id).filter_map(|member| self.of(member).last_end_ns).max();
            self.of_mut(id).last_end_ns = of_members.or(self.done(id).map(|done| done.ended_ns));
            self.of_mut(id).runs_by_itself = runs_by_itself;
        }
    }
}
