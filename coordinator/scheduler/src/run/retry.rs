//! `retry`: which tasks of a run that has ended must run again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_common::api::TaskState;
use highwater_common::ids::{NodeName, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow::{Pattern, Role, TaskView, When, Workflow};

use super::affinity::AffinityGroups;
use super::files::leaves;
use super::state::and_more;
use super::{Graph, LeastMemory, RunSource, can_run};
use crate::constraint::Constraint;
use crate::records::{Home, NodeRecord, RunRecord, TaskRecord};

/// The nodes on which a run's files may still be.
#[derive(Debug, Default)]
pub struct Hosts {
    /// The nodes that could go on with the files that they have.
    pub(crate) in_service: BTreeMap<NodeName, NodeRecord>,
    /// All nodes that are not down.
    pub(crate) present: BTreeSet<Home>,
}

fn is_sample(task: TaskView) -> bool {
    matches!(task.role(), Some(Role::Sample(_)))
}

fn has_succeeded(record: &TaskRecord) -> bool {
    record.state == TaskState::Succeeded
}

/// Marks a task, so that it is reopened like those that did not succeed, even if all its outputs are still there.
fn take_back_success(record: &mut TaskRecord, run: &RunRecord) {
    if has_succeeded(record) {
        record.state = TaskState::Cancelled;
    }
    if run.moves_files() && record.proof.is_some() {
        let history = &mut record.setbacks_mut().files;
        history.must_run = true;
        history.generation += 1;
    }
}

/// Lists each parent that a group waited for as a whole, with the group. Expanding the group removed those edges.
fn former_edges(workflow: &Workflow) -> impl Iterator<Item = (TaskId, TaskView<'_>)> {
    workflow.former_parents.iter().flat_map(|(group, parents)| {
        let group = workflow.task(*group);
        parents.iter().filter(move |parent| !group.only_follows(**parent)).map(move |parent| (*parent, group))
    })
}

impl RunSource {
    /// Whether the run has an output that no node which is up has, and that a `retry` would make again.
    pub fn has_lost_outputs(&self, hosts: &Hosts) -> bool {
        let mut files =
            self.tasks.values().filter(|record| has_succeeded(record)).flat_map(TaskRecord::made_files);
        files.any(|file| file.is_missing(|holder| hosts.present.contains(holder)))
    }

    /// Prepares a run that has ended to run again: each task that did not succeed, and each task that came after one
    /// of those. Lost outputs are found once the run is live. The error says why that cannot give a right result.
    pub fn reopen(&mut self, now: Time, hosts: &Hosts) -> Result<(), String> {
        let outdated = self.outdated()?;
        self.record.reopen(&self.workflow, now);
        let mut kept = Vec::new();
        for task in outdated.into_iter().map(|id| self.workflow.task(id)).filter(|task| !is_sample(*task)) {
            match self.tasks.get_mut(&task.id()) {
                Some(record) if record.is_reused_in(self.record.id) => {}
                Some(record) if has_succeeded(record) && !task.rerun() && !task.is_expanded() => {
                    kept.push(task.name());
                    // It is left as it is, even if what it has read comes out different.
                    record.setbacks_mut().files.void_attempts = record.attempts;
                }
                Some(record) => take_back_success(record, &self.record),
                None => {}
            }
        }
        if let Some(first) = kept.first() {
            self.record.notices.push(format!(
                "{} succeeded after a task that runs again, but has `rerun: false` and is not repeated. \
                 `highwater run --resume` would repeat it",
                and_more(first, kept.len() - 1)
            ));
        }
        self.give_up_lost_files(hosts);

        let uses_scratch = |id: &TaskId| self.workflow.task(*id).may_use_scratch();
        // The scratch is gone, so if any of its users runs again, those that filled it must too.
        let refills_scratch =
            self.tasks.iter().any(|(id, record)| !has_succeeded(record) && uses_scratch(id));
        for (id, record) in &mut self.tasks {
            let task = self.workflow.task(*id);
            if !is_sample(task) && refills_scratch && uses_scratch(id) {
                take_back_success(record, &self.record);
            }
            if !is_sample(task) && !has_succeeded(record) {
                *record = record.reopened(task);
            }
        }
        Ok(())
    }

    /// Finds all tasks that come after a task that failed or was cancelled.
    fn outdated(&self) -> Result<BTreeSet<TaskId>, String> {
        let (workflow, graph) = (&*self.workflow, Graph::of(&self.workflow));
        let mut groups_after = BTreeMap::<TaskId, Vec<TaskView>>::new();
        for (parent, group) in former_edges(workflow) {
            groups_after.entry(parent).or_default().push(group);
        }
        let has_failed =
            |record: &TaskRecord| matches!(record.state, TaskState::Failed | TaskState::Cancelled);
        let failed =
            self.tasks.iter().filter(|(id, record)| has_failed(record) && !is_sample(workflow.task(**id)));
        let mut due: Vec<TaskId> = failed.map(|(id, _)| *id).collect();
        let (mut outdated, mut visited_groups) = (BTreeSet::new(), BTreeSet::new());
        // Only `allow_failure` and `when` let a group be expanded after a failure. Without them, the group was
        // expanded after a success whose files were lost later, and so its members are still right.
        let tolerates_failure = |task: TaskView| task.failure_is_allowed() || task.when() != When::Success;
        let (mut was_failure_tolerated, mut expanded_from_files) = (false, None);
        while let Some(id) = due.pop() {
            was_failure_tolerated |= workflow.task(id).lineage().any(tolerates_failure);
            let mut next = graph.children(id).to_vec();
            for group in groups_after.remove(&id).unwrap_or_default() {
                if !visited_groups.insert(group.id()) {
                    continue;
                }
                if !group.sources().is_empty() || matches!(group.pattern(), Some(Pattern::Split(_))) {
                    expanded_from_files.get_or_insert((group, workflow.task(id)));
                }
                was_failure_tolerated |= tolerates_failure(group);
                next.extend(leaves(workflow, group.id()));
            }
            due.extend(next.into_iter().filter(|task| outdated.insert(*task)));
        }
        match expanded_from_files {
            Some((group, parent)) if was_failure_tolerated => Err(format!(
                "{} found its items or parts while {} had not succeeded, and a retry cannot change those. Start a \
                 new run, with --resume",
                group.name(),
                parent.name()
            )),
            _ => Ok(outdated),
        }
    }

    /// Takes back the successes of each affinity group that has work left, but whose node cannot do that work.
    fn give_up_lost_files(&mut self, hosts: &Hosts) {
        if self.record.workdir.is_some() {
            return;
        }
        let mut groups = AffinityGroups::new(&self.record, &self.uploads);
        groups.catch_up(&self.workflow);
        let mut remade = Vec::new();
        for group in &groups.all {
            if self.can_go_on_at_home(&group.tasks, hosts) {
                continue;
            }
            for task in group.tasks.iter().map(|id| self.workflow.task(*id)) {
                let Some(record) = self.tasks.get_mut(&task.id()) else { continue };
                record.home = None;
                if has_succeeded(record) && !task.is_sandboxed() {
                    take_back_success(record, &self.record);
                    if !task.is_expanded() {
                        remade.push(task.name());
                    }
                }
            }
        }
        if let Some(first) = remade.first() {
            self.record.notices.push(format!(
                "The files of {} are on a node that cannot go on with them, so they are made again.",
                and_more(first, remade.len() - 1)
            ));
        }
    }

    /// Whether the node that has an affinity group's files can run all of the group's tasks that are left.
    fn can_go_on_at_home(&self, tasks: &[TaskId], hosts: &Hosts) -> bool {
        let home = tasks.iter().find_map(|task| self.tasks.get(task)?.home.as_deref());
        let host =
            home.and_then(|home| hosts.in_service.get(&home.node).filter(|node| node.agent == home.agent));
        tasks.iter().map(|id| self.workflow.task(*id)).all(|task| {
            let untouched = TaskRecord::untouched(task);
            let record = self.tasks.get(&task.id()).unwrap_or(&untouched);
            let is_done = has_succeeded(record)
                || (record.state == TaskState::Skipped && !record.by_failure)
                || task.is_sandboxed()
                || task.is_expanded();
            let constraint = Constraint::of(task);
            let memory = || LeastMemory::of(task, record).among(hosts.in_service.values(), &constraint);
            is_done || host.is_some_and(|node| can_run(node, &constraint, memory()))
        })
    }

    /// Has the members of a group wait for those of the group's former parents that run again.
    pub(super) fn restore_edges(&mut self) {
        let is_open = |id: TaskId| self.tasks.get(&id).is_some_and(|record| !record.state.has_ended());
        let open =
            former_edges(&self.workflow).filter(|(parent, group)| is_open(*parent) && is_open(group.id()));
        let edges: Vec<_> = open
            .map(|(parent, group)| (parent, Vec::from_iter(leaves(&self.workflow, group.id()))))
            .collect();
        for (parent, members) in edges {
            for member in members {
                let parents = &mut Arc::make_mut(&mut self.workflow).tasks[member.index()].parents;
                if let Err(position) = parents.binary_search(&parent) {
                    parents.insert(position, parent);
                }
            }
        }
    }
}
