//! Corrects a task's upward rank once the size of its input is known.

use std::cmp::Reverse;
use std::time::Duration;

use highwater_common::workflow::Policy;
use highwater_predictor::Predictor;

use super::{QueueStatus, RunQueue};
use crate::run::Run;

/// The order of tasks with a lower rank matters too little to ask the predictor about each. Places in a searched
/// order are given as ranks of a few nanoseconds, so those are left alone too.
const LEAST_RANK: Duration = Duration::from_secs(1);

impl RunQueue {
    /// A run is ranked before its inputs have been measured, as if all the tasks of a kind took equally long. This
    /// has those with large inputs go first, without waiting for a review, which a large run never gets.
    pub fn rank_newly_ready(&mut self, run: &Run, predictor: &mut Predictor) {
        if run.is_for_jobs() || run.record().policy != Policy::Flow {
            return;
        }
        for position in 0..self.newly_ready.len() {
            let task = self.newly_ready[position];
            let (old, is_ready) = (self.priority(task), self.status(task) == QueueStatus::Ready);
            if !is_ready || old.rank.0 < LEAST_RANK || run.facts(task).input.is_none() {
                continue;
            }
            let Some(own) = run.facts(task).learned_duration(predictor) else { continue };
            let after = run.graph().children(task).iter().map(|child| self.priority(*child).rank.0).max();
            let entry = &mut self.tasks[task.index()];
            entry.priority.rank = Reverse(own.saturating_add(after.unwrap_or_default()));
            let ready = &mut self.queues[entry.queue].ready;
            ready.remove(&old);
            ready.insert(entry.priority);
        }
    }
}
