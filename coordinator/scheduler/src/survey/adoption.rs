//! Decides which tasks `highwater adopt` takes as done, from the outputs that are there.

use std::collections::BTreeMap;
use std::path::Path;

use highwater_common::api::{AdoptedTask, Adoption};
use highwater_common::ids::{NodeName, TaskId};
use highwater_common::link::{Examinee, Finding, NEVER_SUCCEEDED, Provenance, ResultId, Stale};

use super::state::Cause;
use super::{Files, Survey, SurveyError};
use crate::provenance::{
    examinee, is_made_in_one_piece, own_parents, provenance, result_of_attempt, upstream,
};

pub struct AdoptionPlan {
    /// The successes to record, by the nodes that see their files.
    pub successes: BTreeMap<Vec<NodeName>, Vec<(Examinee, Provenance)>>,
    pub report: Adoption,
}

impl Survey {
    /// Call it after [`Self::examine`]. `project` is the run directory.
    pub fn adoption(mut self, project: &Path, files: &mut impl Files) -> Result<AdoptionPlan, SurveyError> {
        self.find_unexpandable();
        let is_candidate = |id: &TaskId| {
            let task = self.view(*id);
            self.is_in_run(*id) && (is_made_in_one_piece(task) || task.is_unexpanded()) && !self.is_piece(*id)
        };
        let candidates: Vec<TaskId> = self.workflow().task_ids().filter(is_candidate).collect();
        let lacks = self.what_each_lacks(&candidates, files)?;
        self.mark_running(lacks.keys().map(|id| (*id, Cause::Stale)).collect());
        let results = self.results_after_adoption();
        let mut plan = AdoptionPlan {
            successes: BTreeMap::new(),
            report: Adoption { name: self.workflow().name.clone(), tasks: Default::default() },
        };
        for id in candidates {
            let task = self.view(id);
            let parents = upstream(task, |parent| results[parent.index()]);
            let first = self.members(id).next().unwrap_or(id);
            let (adopted, reason) = match self.of(id).runs {
                Some(Cause::After(parent)) => {
                    (false, Some(format!("{} has to run first", self.view(parent).name())))
                }
                Some(_) => (false, lacks.get(&id).cloned()),
                None if self.is_done(id) && self.done(first).is_some_and(|done| done.upstream == parents) => {
                    (false, Some("it is done already".into()))
                }
                None => {
                    let recorded = provenance(self.workflow(), task, project, results[id.index()], parents);
                    let successes = plan.successes.entry(task.nodes().to_vec()).or_default();
                    successes.push((examinee(self.workflow(), task), recorded));
                    (true, self.objection_to(id))
                }
            };
            let is_done = self.of(id).runs.is_none();
            plan.report.tasks.insert(task.name().into(), AdoptedTask { adopted, is_done, reason });
        }
        Ok(plan)
    }

    /// Returns what is known to speak against a task's outputs, which adopting them overrides.
    fn objection_to(&self, id: TaskId) -> Option<String> {
        match self.of(id).finding.as_ref()? {
            Finding::Stale(stale) => Some(stale.because.clone()).filter(|because| because != NEVER_SUCCEEDED),
            Finding::Done(_) => Some("a task before it has changed since it ran".into()),
        }
    }

    /// Whether the task is a member of a `split` or a `tune`, which is adopted as a whole.
    fn is_piece(&self, id: TaskId) -> bool {
        self.view(id).group().is_some_and(is_made_in_one_piece)
    }

    fn is_done(&self, id: TaskId) -> bool {
        if self.view(id).is_expanded() {
            self.members(id).all(|member| self.done(member).is_some())
        } else {
            self.done(id).is_some()
        }
    }

    /// Returns why each task that cannot be adopted cannot. A task that leaves no lasting file is adopted only for the
    /// sake of a task after it that has its outputs.
    fn what_each_lacks(
        &self,
        candidates: &[TaskId],
        files: &mut impl Files,
    ) -> Result<BTreeMap<TaskId, String>, SurveyError> {
        let (mut lacks, mut with_files, mut doubtful) = (BTreeMap::new(), Vec::new(), Vec::new());
        for &id in candidates.iter().filter(|id| !self.is_done(**id)) {
            let task = self.view(id);
            match &self.of(id).finding {
                Some(Finding::Stale(stale)) => match &stale.missing_output {
                    Some(output) => _ = lacks.insert(id, format!("its output {output} is missing")),
                    None if task.outputs().len() > task.temporary_outputs().len() => with_files.push(id),
                    None => doubtful.push(id),
                },
                _ => _ = lacks.insert(id, self.unexpandable.get(&id).cloned().unwrap_or_default()),
            }
        }
        let mut without_files = BTreeMap::new();
        for (id, finding) in self.findings(&doubtful, files, |task| task.temporary.clear())? {
            match finding {
                _ if self.view(id).outputs().is_empty() => {
                    _ = without_files.insert(id, "it has no outputs".into())
                }
                Finding::Stale(Stale { missing_output: Some(output), .. }) => {
                    without_files.insert(id, format!("its output {output} is missing"));
                }
                _ => with_files.push(id),
            }
        }
        let is_needed = self.ancestors_of(with_files);
        lacks.extend(without_files.into_iter().filter(|(id, _)| !is_needed[id.index()]));
        Ok(lacks)
    }

    /// Says for each task whether any of these depends on it.
    fn ancestors_of(&self, tasks: Vec<TaskId>) -> Vec<bool> {
        let parents_of = |id: TaskId| self.view(id).lineage().flat_map(own_parents);
        let mut is_ancestor = vec![false; self.tasks.len()];
        let mut due: Vec<TaskId> = tasks.into_iter().flat_map(parents_of).collect();
        while let Some(id) = due.pop() {
            if !std::mem::replace(&mut is_ancestor[id.index()], true) {
                due.extend(self.members(id).chain(parents_of(id)));
            }
        }
        is_ancestor
    }

    /// A task that is done keeps its result's id, and one that is adopted gets a new id.
    fn results_after_adoption(&self) -> Vec<ResultId> {
        let mut results = self.results();
        for id in self.workflow().task_ids().rev() {
            if !is_made_in_one_piece(self.view(id)) {
                results[id.index()] = self.members(id).map(|member| results[member.index()]).sum();
            } else if self.is_in_run(id) && !self.is_done(id) {
                results[id.index()] = result_of_attempt(self.request.run, self.view(id).name(), 0);
            }
        }
        results
    }
}
