//! Lets one stored record stand for a series of reused tasks with consecutive ids.
//!
//! A `--resume` may reuse a million tasks at once, and their records differ only in the id of the result. A reused
//! task's record never changes, so nothing is ever written into the middle of a series.

use highwater_common::ids::TaskId;

use super::TaskRecord;

/// A series of this length fits in one part of a stored value.
const LONGEST_SERIES: usize = 128;

impl TaskRecord {
    /// Returns true if this record now stands for `next` too. Both must be records of reused tasks that have not been
    /// stored yet.
    pub(crate) fn extend_series(&mut self, own_id: TaskId, next_id: TaskId, next: &Self) -> bool {
        let (Some(own), Some(other)) = (&mut self.proof, &next.proof) else { return false };
        let length = own.next_results.len() + 1;
        let is_alike = own.run == other.run && own.is_after_failure == other.is_after_failure;
        let fits = is_alike && own_id.index() + length == next_id.index() && length < LONGEST_SERIES;
        if fits {
            own.next_results.push(other.result);
        }
        fits
    }

    /// Returns the record of each task that this stored record stands for.
    pub fn unpack(mut self, id: TaskId) -> impl Iterator<Item = (TaskId, Self)> {
        let results =
            self.proof.as_mut().map(|proof| std::mem::take(&mut proof.next_results)).unwrap_or_default();
        let mut others = Vec::with_capacity(results.len());
        for (result, other_id) in results.into_iter().zip(id.0 + 1..) {
            let mut other = self.clone();
            if let Some(proof) = &mut other.proof {
                proof.result = result;
            }
            others.push((TaskId(other_id), other));
        }
        [(id, self)].into_iter().chain(others)
    }

    /// Returns the record of the task `wanted`, if this record, which is stored for the task `id`, stands for it.
    pub fn unpack_one(mut self, id: TaskId, wanted: TaskId) -> Option<Self> {
        if let Some(proof) = &mut self.proof {
            let results = std::mem::take(&mut proof.next_results);
            if wanted != id {
                proof.result = *results.get(wanted.index().checked_sub(id.index() + 1)?)?;
            }
            return Some(self);
        }
        (wanted == id).then_some(self)
    }
}
