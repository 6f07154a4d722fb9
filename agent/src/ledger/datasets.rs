//! The memory that datasets can have. They are not entries, but come off the ledger's capacity.

use highwater_common::ids::AttemptId;
use highwater_common::units::Bytes;

use super::lending::{Caps, Ledger, Scope};

impl Ledger {
    /// Recalls loans until `amount` is free, so that the capacity can be lowered by that much. The error is the memory
    /// that could be had. There is none while an attempt waits for memory.
    pub fn make_room_for_dataset(&mut self, amount: Bytes, caps: &mut impl Caps) -> Result<(), Bytes> {
        if self.blocked.contains(&Scope::Node) {
            Err(Bytes::ZERO)
        } else if self.make_room_for_outputs(amount, caps) {
            Ok(())
        } else {
            Err(self.capacity - self.capped())
        }
    }

    /// Like [`Self::make_room_for_dataset`], for what an attempt that has just left has written.
    pub fn make_room_for_outputs(&mut self, amount: Bytes, caps: &mut impl Caps) -> bool {
        self.make_room(Scope::Node, None, amount, amount, caps)
    }

    /// Returns the memory that would be free if this attempt left now.
    pub fn free_after(&self, attempt: AttemptId) -> Bytes {
        let own = self.entries.iter().filter(|entry| entry.holder.attempt() == Some(attempt));
        self.unreserved(Scope::Node) + own.map(|entry| entry.committed).sum()
    }
}
