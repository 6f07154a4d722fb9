//! Sizes a task whose kind has no history from other tasks: those of related kinds, and its *siblings*, which are the
//! tasks of its own kind that are still running.

use highwater_common::api::Basis;
use highwater_common::units::Bytes;
use highwater_common::workflow::Command;
use highwater_predictor::{Borrowed, Lender, Predictor};

use super::{Borrowing, LEAST_GROWTH, TaskFacts};

/// Siblings that have stopped growing may grow again. So a task gets this many times what they use, and at least its
/// request divided by this.
const STEADY_MARGIN: f64 = 2.0;

impl TaskFacts<'_> {
    /// Returns a size to take in place of `guess`, which is the task's request or else its fair share.
    pub fn borrowed(&self, guess: Bytes, largest: Bytes, predictor: &Predictor) -> Option<(Bytes, Basis)> {
        let has_own_evidence = self.exceeded.is_some() || self.sampled.is_some();
        if self.borrowing == Borrowing::Never || has_own_evidence || self.counts_on_its_size() {
            return None;
        }
        let borrowed = self.ask(largest, |query| predictor.borrow(self.kind, query, guess));
        // Siblings that have outgrown a borrowed size show that the kind is unlike its relatives.
        match borrowed.filter(|borrowed| self.seen.times(LEAST_GROWTH) <= borrowed.bytes) {
            Some(Borrowed { bytes, lender: Lender::Namesake }) => Some((bytes, Basis::Namesake)),
            Some(Borrowed { bytes, lender: Lender::Pipeline }) => Some((bytes, Basis::Pipeline)),
            None => Some((self.by_steady_siblings(largest)?, Basis::Siblings)),
        }
    }

    fn by_steady_siblings(&self, largest: Bytes) -> Option<Bytes> {
        let request = self.task.memory().requested()?.min(largest);
        let bytes = self.seen.times(STEADY_MARGIN).max(request.times(1.0 / STEADY_MARGIN));
        (self.borrowing == Borrowing::FromRelativesOrSiblings && bytes < request).then_some(bytes)
    }

    /// Whether the task has been promised its request, or is known to size itself by what it has.
    fn counts_on_its_size(&self) -> bool {
        self.task.job().is_some_and(|job| job.reserves_request || job.knows_request)
            || self.task.names_its_memory()
            || !self.task.oom_exit_codes().is_empty()
            || matches!(self.task.command(), Some(Command::Spark(_)))
    }

    /// Returns the least that the use of its siblings calls for. A request that they keep within is not raised.
    pub(super) fn least_by_siblings(&self) -> Bytes {
        let held_request = self.task.memory().requested().filter(|request| self.seen <= *request);
        self.seen.times(LEAST_GROWTH).min(held_request.unwrap_or(Bytes::MAX))
    }
}
