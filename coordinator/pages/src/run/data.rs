//! The data from which a run is drawn, and the run's critical path.

use std::collections::HashSet;

use highwater_common::api::{Run, TaskState};
use highwater_common::attempt_span::{AttemptSpan, SpanState};
use highwater_common::ids::TaskId;
use highwater_common::units::Time;
use highwater_common::workflow::{TaskView, Workflow};

pub struct RunData<'a> {
    pub run: &'a Run,
    pub workflow: &'a Workflow,
    /// The state of each task, indexed by its id.
    pub states: &'a [TaskState],
    /// The run's attempts, past and planned. The attempts of one task are in order of time.
    pub spans: &'a [AttemptSpan],
    pub now: Time,
}

impl<'a> RunData<'a> {
    pub(super) fn name(&self, task: TaskId) -> &str {
        self.workflow.task(task).name()
    }

    /// Returns when the run's first attempt started, or is planned to start.
    pub(super) fn origin(&self) -> Time {
        self.spans.iter().map(|span| span.start).min().unwrap_or(self.now)
    }

    /// Returns when an attempt ended, or is expected to end.
    pub(super) fn end_of(&self, span: &AttemptSpan) -> Time {
        span.end.unwrap_or(self.now).max(span.start)
    }

    /// Returns how long an attempt has run so far.
    pub(super) fn seconds_of(&self, span: &AttemptSpan) -> f64 {
        match span.state {
            SpanState::Ended(_) => (self.end_of(span) - span.start).as_secs_f64(),
            SpanState::Running => (self.now - span.start).as_secs_f64(),
            SpanState::Planned => 0.0,
        }
    }

    /// Starts at the task that ends last, and goes back through the parent that ends last at each step.
    pub(super) fn critical_path(&self) -> HashSet<TaskId> {
        let mut ends = vec![None; self.workflow.tasks.len()];
        for span in self.spans {
            ends[span.task.index()] = ends[span.task.index()].max(Some(self.end_of(span)));
        }
        let last = self
            .workflow
            .task_ids()
            .filter(|task| ends[task.index()].is_some())
            .max_by_key(|task| ends[task.index()]);
        // A group ends when its last member does. Members have higher ids than their group, so the reverse order
        // handles inner groups first.
        for group in
            self.workflow.task_ids().rev().map(|id| self.workflow.task(id)).filter(|task| task.is_expanded())
        {
            ends[group.id().index()] = group.parents().iter().filter_map(|member| ends[member.index()]).max();
        }
        // A member also waits for its group's own parents, except for a group that it follows item by item.
        let awaited_by = |group: TaskView<'a>| {
            let former = self.workflow.former_parents.get(&group.id()).into_iter().flatten();
            former.copied().filter(move |parent| !group.only_follows(*parent))
        };
        let latest_parent = |task: &TaskId| {
            let task = self.workflow.task(*task);
            let mut parents = task.parents().to_vec();
            if !task.is_expanded() {
                parents.extend(task.lineage().skip(1).flat_map(awaited_by));
            }
            parents.retain(|parent| ends[parent.index()].is_some());
            parents.into_iter().max_by_key(|parent| ends[parent.index()])
        };
        std::iter::successors(last, latest_parent).take(ends.len()).collect()
    }
}
