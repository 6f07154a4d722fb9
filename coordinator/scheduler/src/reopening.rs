//! `retry`: which tasks of a run that has ended go again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::units::Time;
use highwater_common::workflow::{Pattern, Role, TaskView, When, Workflow};

use crate::RunSource;
use crate::graph::Graph;
use crate::homes::Hosts;
use crate::records::TaskRecord;

fn is_sample(task: TaskView) -> bool {
    matches!(task.role(), Some(Role::Sample(_)))
}

fn has_succeeded(record: &TaskRecord) -> bool {
    record.state == TaskState::Succeeded
}

/// Each expanded group with each task that it had waited for as a whole. Expanding it took those edges away.
fn former_edges(workflow: &Workflow) -> impl Iterator<Item = (TaskId, TaskView<'_>)> {
    workflow.former_parents.iter().flat_map(|(group, parents)| {
        let group = workflow.task(*group);
        parents.iter().filter(move |parent| !group.only_follows(**parent)).map(move |parent| (*parent, group))
    })
}

/// The members of a group that run themselves, also those of the groups inside it.
fn leaves(workflow: &Workflow, group: TaskView) -> Vec<TaskId> {
    let members = group.members().into_iter().flatten().map(|id| workflow.task(id));
    members.flat_map(|it| if it.is_joining() { leaves(workflow, it) } else { vec![it.id()] }).collect()
}

impl RunSource {
    /// Readies a run that has ended for another go at each task that did not succeed, and at all that went on
    /// without one of those. The error says why that cannot give a right result.
    pub fn reopen(&mut self, now: Time, hosts: &Hosts) -> Result<(), String> {
        let outdated = self.outdated()?;
        self.record.reopen(&self.workflow, now);
        let mut kept = Vec::new();
        for task in outdated.into_iter().map(|id| self.workflow.task(id)).filter(|task| !is_sample(*task)) {
            match self.tasks.get_mut(&task.id()).filter(|record| has_succeeded(record)) {
                Some(_) if !task.rerun() && !task.is_joining() => kept.push(task.name()),
                Some(record) => record.state = TaskState::Cancelled,
                None => {}
            }
        }
        if let Some(first) = kept.first() {
            let others = if kept.len() > 1 { format!(" and {} more", kept.len() - 1) } else { String::new() };
            self.record.notices.push(format!(
                "{first}{others} succeeded after a task that runs again, but has `rerun: false` and is not repeated. \
                 `highwater run --resume` would repeat it"
            ));
        }
        let remade = self.give_up_lost_files(hosts);
        self.record.notices.extend(remade);

        let uses_scratch = |id: &TaskId| self.workflow.task(*id).may_use_scratch();
        // The scratch is gone, so those that filled it go again too.
        let refills = self.tasks.iter().any(|(id, record)| !has_succeeded(record) && uses_scratch(id));
        for (id, record) in &mut self.tasks {
            let task = self.workflow.task(*id);
            if !is_sample(task) && (!has_succeeded(record) || (refills && uses_scratch(id))) {
                *record = record.reopened(task);
            }
        }
        Ok(())
    }

    /// All that comes after a task that failed or was cancelled.
    fn outdated(&self) -> Result<BTreeSet<TaskId>, String> {
        let (workflow, graph) = (&*self.workflow, Graph::of(&self.workflow));
        let mut groups_after = BTreeMap::<TaskId, Vec<TaskView>>::new();
        former_edges(workflow)
            .for_each(|(parent, group)| groups_after.entry(parent).or_default().push(group));
        let has_failed =
            |record: &TaskRecord| matches!(record.state, TaskState::Failed | TaskState::Cancelled);
        let failed =
            self.tasks.iter().filter(|(id, record)| has_failed(record) && !is_sample(workflow.task(**id)));
        let mut due: Vec<TaskId> = failed.map(|(id, _)| *id).collect();
        let (mut outdated, mut restarted) = (BTreeSet::new(), BTreeSet::new());
        // Without these keys, a group can have been expanded only after a success, whose files were then lost.
        let goes_on = |task: TaskView| task.is_excused() || task.when() != When::Success;
        let (mut has_gone_on, mut fixed_members) = (false, None);
        while let Some(id) = due.pop() {
            has_gone_on |= workflow.task(id).lineage().any(goes_on);
            let mut next = graph.children(id).to_vec();
            for group in groups_after.remove(&id).into_iter().flatten().filter(|it| restarted.insert(it.id()))
            {
                if !group.sources().is_empty() || matches!(group.pattern(), Some(Pattern::Split(_))) {
                    fixed_members.get_or_insert((group, workflow.task(id)));
                }
                has_gone_on |= goes_on(group);
                next.extend(leaves(workflow, group));
            }
            due.extend(next.into_iter().filter(|task| outdated.insert(*task)));
        }
        match fixed_members.filter(|_| has_gone_on) {
            None => Ok(outdated),
            Some((group, parent)) => Err(format!(
                "{} found its items or parts while {} had not succeeded, and a retry cannot change those. Start a \
                 new run, with --resume",
                group.name(),
                parent.name()
            )),
        }
    }

    /// Has the members of a group wait for those of its former parents that are running again.
    pub(crate) fn restore_edges(&mut self) {
        let is_open = |id: TaskId| self.tasks.get(&id).is_some_and(|record| !record.state.has_ended());
        let open =
            former_edges(&self.workflow).filter(|(parent, group)| is_open(*parent) && is_open(group.id()));
        let edges: Vec<_> = open.map(|(parent, group)| (parent, leaves(&self.workflow, group))).collect();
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
