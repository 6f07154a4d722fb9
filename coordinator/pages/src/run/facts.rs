//! All that is known of a run, and the chain of tasks that sets its length.

use std::collections::HashSet;

use highwater_common::api::{Run, TaskState};
use highwater_common::ids::TaskId;
use highwater_common::stay::{Stay, Tense};
use highwater_common::units::Time;
use highwater_common::workflow::{TaskView, Workflow};

pub struct RunData<'a> {
    pub run: &'a Run,
    pub workflow: &'a Workflow,
    /// One for each task.
    pub states: &'a [TaskState],
    /// Those of one task are in their order.
    pub stays: &'a [Stay],
    pub now: Time,
}

impl<'a> RunData<'a> {
    pub(super) fn name(&self, task: TaskId) -> &str {
        self.workflow.task(task).name()
    }

    /// When its first attempt started, or should.
    pub(super) fn origin(&self) -> Time {
        self.stays.iter().map(|stay| stay.start).min().unwrap_or(self.now)
    }

    /// As expected, unless it has ended.
    pub(super) fn end_of(&self, stay: &Stay) -> Time {
        stay.end.unwrap_or(self.now).max(stay.start)
    }

    /// The time that it has run for, up to now.
    pub(super) fn seconds_of(&self, stay: &Stay) -> f64 {
        match stay.tense {
            Tense::Ended(_) => (self.end_of(stay) - stay.start).as_secs_f64(),
            Tense::Running => (self.now - stay.start).as_secs_f64(),
            Tense::Planned => 0.0,
        }
    }

    /// From the task that ends last, back through the parent that ended last each time.
    pub(super) fn critical_path(&self) -> HashSet<TaskId> {
        let mut ends = vec![None; self.workflow.tasks.len()];
        for stay in self.stays {
            ends[stay.task.index()] = ends[stay.task.index()].max(Some(self.end_of(stay)));
        }
        let last = self
            .workflow
            .task_ids()
            .filter(|task| ends[task.index()].is_some())
            .max_by_key(|it| ends[it.index()]);
        // A group ends with its last member, and comes before its members.
        for group in
            self.workflow.task_ids().rev().map(|id| self.workflow.task(id)).filter(|it| it.is_joining())
        {
            ends[group.id().index()] = group.parents().iter().filter_map(|member| ends[member.index()]).max();
        }
        // Members wait for what their group did, but for a group that they follow item by item.
        let awaited_by = |group: TaskView<'a>| {
            let former = self.workflow.former_parents.get(&group.id()).into_iter().flatten();
            former.copied().filter(move |parent| !group.only_follows(*parent))
        };
        let latest_parent = |task: &TaskId| {
            let task = self.workflow.task(*task);
            let parents = task
                .parents()
                .iter()
                .copied()
                .chain(task.lineage().skip(1).filter(|_| !task.is_joining()).flat_map(awaited_by));
            parents.filter(|parent| ends[parent.index()].is_some()).max_by_key(|parent| ends[parent.index()])
        };
        std::iter::successors(last, latest_parent).take(ends.len()).collect()
    }
}
