//! Decides whether a task's memory is reserved along a forecast, or in full from its start.

use std::collections::HashSet;
use std::time::Duration;

use highwater_common::api::Basis;
use highwater_common::sizing::Habits;
use highwater_common::units::Bytes;
use highwater_predictor::Predictor;

use super::{Need, TaskFacts};
use crate::memory_forecast::MemoryForecast;

/// A briefer task has ended before its node has reported on it.
const SHORTEST: Duration = Duration::from_secs(1);
/// The headroom under a smaller cap would be most of what a forecast could save.
const SMALLEST: Bytes = Bytes::mib(32);

impl TaskFacts<'_> {
    /// Returns `None` for a task that is guaranteed its whole reservation.
    pub fn memory_forecast(&self, need: &Need, predictor: &mut Predictor) -> Option<MemoryForecast> {
        // Any other basis is a size that somebody chose, a guess, or a size that the task has already outgrown.
        let is_worth_it =
            need.basis == Basis::History && need.duration >= Some(SHORTEST) && need.reservation >= SMALLEST;
        if !is_worth_it || !self.can_do_without_guarantee() {
            return None;
        }
        // Each habit means that the kind needs more than it is seen to use.
        let shape =
            predictor.shape(self.kind).filter(|_| predictor.habits(self.kind) == Habits::default())?;
        let typical = self.memory_estimate(Bytes::MAX, predictor)?.typical;
        Some(MemoryForecast::new(&shape, typical, need.reservation))
    }

    /// The task must be one command, and must not count on a size from its start.
    fn can_do_without_guarantee(&self) -> bool {
        let task = self.task;
        task.steps().len() == 0
            && task.spark().is_none()
            && task.scratch().is_none()
            && task.least_memory().is_none()
            && !task.names_its_memory()
            && task.oom_exit_codes().is_empty()
            && !self.changes_files_in_place()
    }

    /// Such a task would leave a file half changed if it had to give way.
    fn changes_files_in_place(&self) -> bool {
        let (inputs, outputs) = (self.task.inputs(), self.task.outputs());
        let written: HashSet<&str> = outputs.iter().map(String::as_str).collect();
        inputs.iter().any(|input| written.contains(input.text())) || !self.task.updated_outputs().is_empty()
    }
}
