//! Decides whether a task's memory may be reserved along a forecast, or is guaranteed in full from its start.

use std::collections::HashSet;
use std::time::Duration;

use highwater_common::api::Basis;
use highwater_common::ids::TaskId;
use highwater_common::sizing::Habits;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Policy, TaskView};
use highwater_predictor::Predictor;

use super::RunQueue;
use crate::kinds::Need;
use crate::run::Run;

/// A briefer task has ended before its node has reported on it.
const SHORTEST: Duration = Duration::from_secs(1);
/// The headroom under a smaller cap would be most of what a forecast could save.
const SMALLEST: Bytes = Bytes::mib(32);

impl RunQueue {
    pub(super) fn may_have_forecast(
        &self,
        run: &Run,
        task: TaskId,
        need: &Need,
        predictor: &Predictor,
    ) -> bool {
        // Any other basis is a size that somebody chose, a guess, or a size that the task has already outgrown.
        let is_worth_it =
            need.basis == Basis::History && need.duration >= Some(SHORTEST) && need.reservation >= SMALLEST;
        is_worth_it
            && self.queue_of(task).eligible.can_pause
            // A stage's tasks are packed by their peaks.
            && run.record().policy == Policy::Flow
            && !run.is_protected(task)
            // For a task that goes on from a checkpoint, the place on its curve is not known.
            && run.task(task).record.setbacks().seconds_done.is_none()
            // Each habit means that the kind needs more than it is seen to use.
            && predictor.habits(run.kind(task)) == Habits::default()
            && can_do_without_guarantee(run.workflow.task(task))
    }
}

/// The task must be one command, and must not count on a size from its start.
fn can_do_without_guarantee(task: TaskView) -> bool {
    task.steps().len() == 0
        && task.spark().is_none()
        && task.scratch().is_none()
        && task.least_memory().is_none()
        && !task.names_its_memory()
        && task.oom_exit_codes().is_empty()
        && !changes_files_in_place(task)
}

/// Such a task would leave a file half changed if it had to give way.
fn changes_files_in_place(task: TaskView) -> bool {
    let (inputs, outputs) = (task.inputs(), task.outputs());
    let written: HashSet<&str> = outputs.iter().map(String::as_str).collect();
    inputs.iter().any(|input| written.contains(input.text())) || !task.updated_outputs().is_empty()
}
