//! The attempts that their nodes have paused, and what that does to their claims.

use std::time::Duration;

use highwater_common::link::Usage;
use highwater_common::units::Bytes;

use super::{Cluster, Node, NodeAttempt, NodeIndex};
use crate::timeline::Owner;

impl Node {
    pub fn paused_attempts(&self) -> impl Iterator<Item = &NodeAttempt> {
        self.paused_ids.iter().filter_map(|id| self.attempts.get(id))
    }

    /// Returns how much more memory the paused attempts wait for, together.
    pub fn wanted_by_paused(&self) -> Bytes {
        self.paused_attempts().filter_map(|attempt| Some(attempt.record.shown.pause?.wants_bytes)).sum()
    }
}

impl Cluster {
    /// Takes in what a node reports of an attempt's pauses. If the attempt has stood still since the last report, its
    /// claim ends that much later. Returns the claim's key and that time.
    pub fn note_pauses(&mut self, index: NodeIndex, usage: &Usage) -> Option<(Owner, Duration)> {
        let id = usage.attempt;
        let was_paused = self[index].paused_ids.contains(&id);
        if !was_paused && usage.pause.is_none() && usage.paused_for.is_zero() {
            return None;
        }
        let postponed = self.update(index, |node| {
            let attempt = node.attempts.get_mut(&id)?;
            let (owner, delay) = (attempt.claim, attempt.record.note_pauses(usage));
            node.timeline.postpone(owner, delay);
            if usage.pause.is_some() {
                node.paused_ids.insert(id);
            } else {
                node.paused_ids.remove(&id);
            }
            Some((owner, delay))
        });
        // The tasks that the pause has kept from the node get another try.
        if was_paused && usage.pause.is_none() {
            self.note_freed(index);
        }
        postponed
    }
}
