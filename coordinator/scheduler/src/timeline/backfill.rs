//! When a waiting task will fit, and what may start before it without delaying it.

use std::time::Duration;

use highwater_common::units::Time;

use super::{Claim, Timeline};
use crate::amount::Amount;

/// The first moment at which a waiting task should fit.
pub struct Opening {
    pub start: Time,
    /// What will be free at that moment, beside the waiting task.
    spare: Amount,
}

/// How a task can start now without delaying the task that waits for an [`Opening`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backfill {
    /// It takes nothing that the waiting task needs.
    Beside,
    /// It should end before the waiting task can start.
    Ahead,
}

impl Timeline {
    /// Finds when enough claims should have ended for `amount` to fit beside the peaks of the rest.
    pub fn opening_for(&self, now: Time, amount: &Amount) -> Opening {
        // A claim that went ahead counts as ended already. If its overrun could put the start off, more tasks would
        // have time to go ahead, and so on without end.
        let end_of = |claim: &Claim| if claim.went_ahead { now } else { claim.expected_end(now) };
        let mut ends: Vec<(Time, &Amount)> =
            self.claims().values().map(|claim| (end_of(claim), &claim.amount)).collect();
        ends.sort_by_key(|(end, _)| *end);
        let (mut start, mut taken, mut spare) = (now, self.taken().clone(), self.free().clone());
        for (end, released) in ends {
            if end > start && amount.fits_in(&spare) {
                break;
            }
            start = end;
            taken.subtract(released);
            spare.clone_from(self.capacity());
            spare.subtract(&taken);
        }
        spare.subtract(amount);
        Opening { start, spare }
    }
}

impl Opening {
    /// Returns `None` if a task that starts now would delay the waiting one. A task of unknown duration never goes
    /// ahead.
    pub fn backfill(&self, now: Time, amount: &Amount, duration: Option<Duration>) -> Option<Backfill> {
        if amount.fits_in(&self.spare) {
            return Some(Backfill::Beside);
        }
        (now + duration? <= self.start).then_some(Backfill::Ahead)
    }
}
