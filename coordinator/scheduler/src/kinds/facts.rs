//! What is known of one task before it runs, and the questions that the predictor answers from that.

use std::time::Duration;

use highwater_common::api::CpuBasis;
use highwater_common::history::Kind;
use highwater_common::ids::NodeName;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Memory, TaskView};
use highwater_predictor::{MemoryEstimate, Predictor, Query};

/// Ranks and plans use this for a task whose duration is unknown.
pub const UNKNOWN_DURATION: Duration = Duration::from_secs(60);

/// A duration's doubt is its standard deviation, as a share of the duration. This is the doubt of an unknown
/// duration, and the most that any has.
pub const UNKNOWN_DOUBT: f64 = 1.0;
/// The doubt of a `duration` in the workflow's file, or of one that samples point to.
const GUESS_DOUBT: f64 = 0.3;
const LEAST_DOUBT: f64 = 0.05;

/// Where a task with no history may borrow its size from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Borrowing {
    Never,
    FromRelatives,
    /// Its siblings have stopped growing.
    FromRelativesOrSiblings,
}

#[derive(Clone, Copy)]
pub struct TaskFacts<'a> {
    pub task: TaskView<'a>,
    pub kind: &'a Kind,
    /// The total size of its inputs.
    pub input: Option<Bytes>,
    /// The largest cap that an earlier attempt has outgrown.
    pub exceeded: Option<Bytes>,
    /// During a cold start: the most that the first tasks of its kind have been seen to use.
    pub seen: Bytes,
    pub borrowing: Borrowing,
    /// The peak and the duration that samples point to.
    pub sampled: Option<(Bytes, Duration)>,
}

impl<'a> TaskFacts<'a> {
    /// For a task that has not been tried or sampled.
    pub fn untried(task: TaskView<'a>, kind: &'a Kind, input: Option<Bytes>) -> Self {
        Self {
            task,
            kind,
            input,
            exceeded: None,
            seen: Bytes::ZERO,
            borrowing: Borrowing::Never,
            sampled: None,
        }
    }

    pub(super) fn ask<T>(&self, largest: Bytes, question: impl FnOnce(&Query) -> T) -> T {
        let (features, requested) = (self.task.features(), self.task.memory().requested());
        question(&Query {
            input: self.input,
            features: &features,
            requested,
            exceeded: self.exceeded,
            largest,
        })
    }

    fn within_timeout(&self, duration: Duration) -> Duration {
        duration.min(self.task.timeout().unwrap_or(Duration::MAX))
    }

    /// Returns the expected duration, if anything is known of it, and its doubt. History overrides the file's
    /// `duration`, which is only a first guess.
    pub fn duration(&self, predictor: &mut Predictor) -> (Option<Duration>, f64) {
        if let Some(learned) = self.ask(Bytes::MAX, |query| predictor.duration(self.kind, query)) {
            let doubt = learned.deviation.div_duration_f64(learned.mean.max(Duration::from_nanos(1)));
            return (Some(self.within_timeout(learned.mean)), doubt.clamp(LEAST_DOUBT, UNKNOWN_DOUBT));
        }
        match self.sampled.map(|(_, duration)| duration).or(self.task.duration()) {
            Some(guess) => (Some(self.within_timeout(guess)), GUESS_DOUBT),
            None => (None, UNKNOWN_DOUBT),
        }
    }

    /// Returns the learned duration on one node, beside so many other attempts.
    pub fn duration_on(&self, node: &NodeName, others: usize, predictor: &mut Predictor) -> Option<Duration> {
        let learned =
            self.ask(Bytes::MAX, |query| predictor.duration_on(self.kind, query, node, others as f64))?;
        Some(self.within_timeout(learned.mean))
    }

    pub fn learned_duration(&self, predictor: &mut Predictor) -> Option<Duration> {
        Some(self.ask(Bytes::MAX, |query| predictor.duration(self.kind, query))?.mean)
    }

    /// `largest` is the most that the task can be given.
    pub(super) fn memory_estimate(
        &self,
        largest: Bytes,
        predictor: &mut Predictor,
    ) -> Option<MemoryEstimate> {
        self.ask(largest, |query| predictor.memory(self.kind, query))
    }

    /// Returns why the task counts as its `cpus`, or as one, if nothing is learned of them.
    pub fn unlearned_cpus_basis(&self) -> CpuBasis {
        let is_fixed = |task: TaskView| matches!(task.memory(), Memory::Fixed(_));
        let is_pipe = self.task.steps().len() > 0;
        let has_fixed_memory = if is_pipe { self.task.steps().all(is_fixed) } else { is_fixed(self.task) };
        match self.task.given_cpus() {
            Some(_) => CpuBasis::Given,
            None if has_fixed_memory => CpuBasis::FixedMemory,
            None => CpuBasis::Unmeasured,
        }
    }

    /// Returns what history would reserve for the task if nothing limited that.
    pub fn learned_memory(&self, predictor: &mut Predictor) -> Option<Bytes> {
        self.memory_estimate(Bytes::MAX, predictor)?.ladder.first().copied()
    }

    /// Whether history, and not only this task's own failures, says anything of its memory.
    pub fn is_learned(&self, predictor: &mut Predictor) -> bool {
        Self { exceeded: None, ..*self }.learned_memory(predictor).is_some()
    }
}
