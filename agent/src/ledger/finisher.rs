//! Keeps the room that lets a node's steps reach their peaks one after another, so that they cannot all come to wait
//! for each other's memory. It goes by typical peaks, since room for all that a step might need would pause others for
//! long, and mostly in vain.

use highwater_common::units::Bytes;

use super::entry::{Entry, Holder};

/// Say that the steps reach their peaks and end in turn, the one that lacks least first. The finisher is the step
/// that then needs the most of the memory that is free now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finisher {
    pub holder: Holder,
    /// The cap that is kept for it. If that is below its peak, the steps before it will free the rest.
    pub kept: Bytes,
    lacks: Bytes,
}

impl Finisher {
    /// `lacks` gives the memory that a step has yet to take, and `free_for` what it could have now. Returns `None` if no
    /// step needs any of that.
    pub fn among(
        entries: &[Entry],
        lacks: impl Fn(&Entry) -> Bytes,
        free_for: impl Fn(&Entry) -> Bytes,
    ) -> Option<Self> {
        let steps = entries.iter().filter(|entry| entry.holder.step().is_some());
        let mut in_turn: Vec<_> = steps.map(|entry| (lacks(entry), entry)).collect();
        in_turn.sort_unstable_by_key(|(lacks, entry)| (*lacks, entry.holder));
        let (mut freed, mut most_needed, mut finisher) = (Bytes::ZERO, Bytes::ZERO, None);
        for (lacks, entry) in in_turn {
            if lacks - freed > most_needed {
                most_needed = lacks - freed;
                finisher = Some((entry, lacks));
            }
            freed += entry.committed;
        }
        let (entry, lacks) = finisher?;
        // The steps before it may run for long, so it counts on their ends only if it must.
        let room = if lacks <= free_for(entry) { lacks } else { most_needed };
        Some(Self { holder: entry.holder, kept: entry.committed + room, lacks })
    }

    /// Returns true for the finisher itself and the steps before it, which may all grow into the room that is kept.
    pub fn lets_pass(self, step: &Entry) -> bool {
        step.holder == self.holder || step.short_of_typical_peak() < self.lacks
    }
}
