//! `sample`: a task whose kind has no history first runs on small parts of its input. The run's other tasks of that
//! kind wait for those samples too.

use std::time::Duration;

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{ExpansionInput, Policy};
use highwater_predictor::{Predictor, samples};

use super::{Phase, Run};

/// Samples of a smaller input would measure only how a program starts.
const SMALLEST_INPUT: Bytes = Bytes::mib(1);

impl Run {
    /// Lists the samples that stand for the task's kind.
    fn samples(&self, task: TaskId) -> impl Iterator<Item = TaskId> {
        let sampled = self.groups.sampled.get(&self.task(task).kind);
        sampled.and_then(|sampled| self.workflow.task(sampled.sampled_task).members()).into_iter().flatten()
    }

    fn is_being_sampled(&self, task: TaskId) -> bool {
        self.samples(task).any(|sample| !self.phase(sample).has_ended())
    }

    pub(super) fn sample_or_admit(&mut self, id: TaskId, predictor: &mut Predictor) -> Result<(), String> {
        let (facts, kind) = (self.facts(id), self.task(id).kind);
        let wants_samples = facts.task.sampling().is_some()
            && self.record.policy == Policy::Flow
            && facts.input >= Some(SMALLEST_INPUT)
            && !facts.is_learned(predictor);
        if wants_samples && !self.groups.sampled.contains_key(&kind) {
            let expansion = self.workflow.expand(id, ExpansionInput::Samples(&samples::MILLIONTHS), &[])?;
            self.grow(expansion, predictor);
        }
        if wants_samples
            && self.is_being_sampled(id)
            && let Some(sampled) = self.groups.sampled.get_mut(&kind)
        {
            sampled.waiting.push(id);
            self.set_phase(id, Phase::Sampling);
        } else {
            self.admit(id);
        }
        Ok(())
    }

    pub(super) fn on_sample_ended(&mut self, sample: TaskId) {
        if self.is_being_sampled(sample) {
            return;
        }
        let Some(sampled) = self.groups.sampled.get_mut(&self.tasks[sample.index()].kind) else { return };
        for task in std::mem::take(&mut sampled.waiting) {
            if let Phase::Sampling = self.phase(task) {
                self.admit(task);
            }
        }
    }

    /// Returns the peak and the duration that the samples of the task's kind point to.
    pub(super) fn extrapolate(&self, task: TaskId, input: Option<Bytes>) -> Option<(Bytes, Duration)> {
        self.workflow.task(task).sampling()?;
        let measured: Vec<_> = self
            .samples(task)
            .filter_map(|sample| self.task(sample).record.proof.as_ref()?.measured)
            .collect();
        samples::extrapolate(&measured, input?)
    }
}
