//! What a node is told about an attempt's memory besides its reservation, for programs that size themselves.

use highwater_common::link::Cap;
use highwater_common::sizing::{Habits, OwnHeap, Sizing};
use highwater_common::units::Bytes;
use highwater_common::workflow::TaskView;

use super::heaps;
use crate::amount::Amount;
use crate::kinds::least_allowance;
use crate::records::{AttemptRecord, Setbacks};

/// An attempt that is about to be sent to its node.
pub struct Advisor<'a> {
    pub attempt: &'a AttemptRecord,
    pub setbacks: &'a Setbacks,
    /// The node's capacity, but no more than the run's bounds.
    pub room: Amount,
    /// Gives the free memory that the attempt can count on borrowing.
    pub spare: &'a dyn Fn() -> Bytes,
    /// Gives a digest of what the task does.
    pub work: &'a dyn Fn() -> u32,
}

impl Advisor<'_> {
    /// `task` is the attempt's task, or one step of it. `habits` are those of its kind.
    pub fn advise(&self, task: TaskView, mut habits: Habits, reservation: Bytes, cap: Cap) -> Sizing {
        let counted_jvms = self.setbacks.jvms_at_once;
        habits.jvms_at_once = counted_jvms.or(habits.jvms_at_once);
        let (oom_exit_codes, needs_jvm_options) = (task.oom_exit_codes().to_vec(), counted_jvms.is_some());
        let limit = match cap {
            Cap::Fixed => None,
            Cap::Learned { max } | Cap::Shared { max } => {
                Some(self.room.memory.min(max.unwrap_or(Bytes::MAX)))
            }
        };
        // A kind that has run out of heap, and then succeeded with a learned heap, is spared that failure.
        let has_needed_override = habits.enough_bytes.is_some() && habits.jvms_at_once.is_some();
        let own_heap = if !task.knows_request() {
            OwnHeap::Chosen
        } else if self.setbacks.own_heap.is_some() || has_needed_override {
            OwnHeap::Overridden
        } else {
            OwnHeap::Guessed
        };
        let sizing =
            Sizing { limit, habits, own_heap, needs_jvm_options, oom_exit_codes, ..Sizing::default() };
        let (Cap::Learned { .. }, Some(largest)) = (cap, limit) else { return sizing };

        let steps = self.attempt.steps.len().max(1) as u64;
        let per_cpu = self.room.memory.as_f64() / self.room.cpus.as_f64();
        let share = Bytes::from_f64(per_cpu * self.attempt.threads as f64 / steps as f64);
        // A task that is known to read its allowance has all of that reserved already.
        let allowance = (!task.names_its_memory())
            .then(|| least_allowance(task, share, habits, largest))
            .filter(|allowance| *allowance > reservation);
        let tries_tight_heap = self.attempt.id.number == 1
            && task.rerun()
            && heaps::is_worth_tightening(habits, reservation, self.work);
        let spare = if tries_tight_heap { Bytes::ZERO } else { Bytes((self.spare)().0 / steps) };
        // A heap cannot grow or wait for room, so a borrowed size must not make it smaller.
        let unborrowed = task.memory().requested().unwrap_or(share).min(largest);
        let least_for_jvms =
            Some(unborrowed).filter(|size| self.attempt.shown.basis.is_borrowed() && *size > reservation);
        let spare = spare.min(largest - reservation) - (least_for_jvms.unwrap_or_default() - reservation);
        Sizing { allowance, spare, least_for_jvms, ..sizing }
    }
}
