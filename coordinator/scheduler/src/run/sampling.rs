//! `sample`: a task whose kind has no history first runs on small parts of its input. Its like wait for that too.

use std::time::Duration;

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Findings, Policy};
use highwater_predictor::{Predictor, samples};

use super::{Phase, Run};

/// Samples of a smaller input would measure only how a program starts.
const SMALLEST: Bytes = Bytes::mib(1);

pub struct Sampled {
    /// The task whose samples stand for the kind.
    owner: TaskId,
    waiting: Vec<TaskId>,
}

impl Sampled {
    pub fn by(owner: TaskId) -> Self {
        Self { owner, waiting: Vec::new() }
    }
}

impl Run {
    fn samples(&self, task: TaskId) -> impl Iterator<Item = TaskId> {
        let owner = self.groups.sampled.get(&self.task(task).kind).map(|sampled| sampled.owner);
        owner.and_then(|owner| self.workflow.task(owner).members()).into_iter().flatten()
    }

    fn is_being_sampled(&self, task: TaskId) -> bool {
        self.samples(task).any(|sample| self.task(sample).phase != Phase::Ended)
    }

    pub(super) fn sample_or_admit(&mut self, id: TaskId, predictor: &mut Predictor) -> Result<(), String> {
        let (subject, kind) = (self.subject(id), self.task(id).kind);
        let is_wanted = subject.task.sampling().is_some()
            && self.record.policy == Policy::Flow
            && subject.input >= Some(SMALLEST)
            && !subject.is_learned(predictor);
        if is_wanted && !self.groups.sampled.contains_key(&kind) {
            let expansion = self.workflow.expand(id, Findings::Samples(&samples::MILLIONTHS), &[])?;
            self.grow(expansion, predictor);
        }
        if is_wanted && self.is_being_sampled(id) {
            self.groups.sampled.entry(kind).and_modify(|sampled| sampled.waiting.push(id));
            self.set_phase(id, Phase::Sampling);
        } else {
            self.admit(id);
        }
        Ok(())
    }

    pub(super) fn on_sample_ended(&mut self, sample: TaskId) {
        let (is_last, kind) = (!self.is_being_sampled(sample), self.task(sample).kind);
        let waiting =
            self.groups.sampled.get_mut(&kind).filter(|_| is_last).map(|it| std::mem::take(&mut it.waiting));
        for task in waiting.unwrap_or_default() {
            if self.task(task).phase == Phase::Sampling {
                self.tasks[task.index()].sized = None;
                self.admit(task);
            }
        }
    }

    /// The peak and duration that the samples of its kind point to.
    pub(super) fn extrapolate(&self, task: TaskId, input: Option<Bytes>) -> Option<(Bytes, Duration)> {
        self.workflow.task(task).sampling()?;
        let measured =
            self.samples(task).filter_map(|sample| self.task(sample).record.proof.as_ref()?.measured);
        samples::extrapolate(&measured.collect::<Vec<_>>(), input?)
    }
}
