//! What a node is told about an attempt's memory besides its reservation, for programs that size themselves.

use highwater_common::link::Cap;
use highwater_common::sizing::{Habits, Sizing};
use highwater_common::units::Bytes;
use highwater_common::workflow::TaskView;
use highwater_predictor::Predictor;

use super::{heaps, least_allowance};
use crate::amount::Amount;
use crate::node::Node;
use crate::records::AttemptRecord;
use crate::run::Run;

/// An attempt that is about to be sent to its node.
#[derive(Clone, Copy)]
pub struct Advisor<'a> {
    pub run: &'a Run,
    pub node: &'a Node,
    pub attempt: &'a AttemptRecord,
    pub predictor: &'a Predictor,
}

impl Advisor<'_> {
    pub fn for_task(self) -> Sizing {
        let (id, attempt) = (self.attempt.id.task, self.attempt);
        let habits = self.predictor.habits(self.run.kind(id));
        self.advise(self.run.workflow.task(id), habits, attempt.claim.memory, attempt.cap)
    }

    pub fn for_step(self, step: TaskView, reservation: Bytes, cap: Cap) -> Sizing {
        self.advise(step, self.predictor.habits(&step.kind(&self.run.record.owner)), reservation, cap)
    }

    fn advise(self, task: TaskView, mut habits: Habits, reservation: Bytes, cap: Cap) -> Sizing {
        let counted_jvms = self.run.task(self.attempt.id.task).record.setbacks().jvms_at_once;
        habits.jvms_at_once = counted_jvms.or(habits.jvms_at_once);
        let (oom_exit_codes, needs_jvm_options) = (task.oom_exit_codes().to_vec(), counted_jvms.is_some());
        let sizing = Sizing { habits, needs_jvm_options, oom_exit_codes, ..Sizing::default() };
        let Cap::Learned { max } = cap else { return sizing };

        let (capacity, bound) = (self.node.pool.capacity(), Amount::from(self.run.record.bounds));
        let (whole, steps) = (capacity.memory.min(bound.memory), self.attempt.steps.len().max(1) as u64);
        let largest = whole.min(max.unwrap_or(Bytes::MAX));
        let per_cpu = whole.as_f64() / capacity.cpus.min(bound.cpus).as_f64();
        let share = Bytes::from_f64(per_cpu * self.attempt.threads as f64 / steps as f64);
        // A task that is known to read its allowance has all of it reserved.
        let allowance = (!task.names_its_memory())
            .then(|| least_allowance(task, share, habits, largest))
            .filter(|allowance| *allowance > reservation);
        let is_narrowed = self.attempt.id.number == 1
            && task.rerun()
            && heaps::is_narrowed(habits, reservation, || heaps::work_of(self.run, self.attempt.id.task));
        let spare = if is_narrowed { Bytes::ZERO } else { Bytes(self.spare().0 / steps) };
        Sizing { allowance, spare: spare.min(largest - reservation), ..sizing }
    }

    /// Attempts of one kind would all count on the same memory, so they divide it.
    fn spare(self) -> Bytes {
        if self.node.hold.is_some() {
            return Bytes::ZERO;
        }
        let (own, kind) = (self.attempt.id, self.run.kind(self.attempt.id.task));
        let alike =
            self.node.attempts.keys().filter(|id| id.run == own.run && self.run.kind(id.task) == kind);
        let free = self.node.pool.free().memory.min(self.run.pool.free().memory);
        Bytes(free.0 / alike.count().max(1) as u64)
    }
}
