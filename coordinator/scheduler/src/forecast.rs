//! When a waiting task will fit, and what may start ahead of it without delaying it.

use std::time::Duration;

use highwater_common::units::Time;

use crate::amount::Amount;
use crate::node::Claim;

pub struct Forecast {
    /// When enough should have been given back.
    pub start: Time,
    /// What will be free then, beside the waiting task.
    spare: Amount,
}

/// How a task may start although room is held for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passage {
    /// It takes nothing that the other needs.
    Beside,
    /// It should end before the other can start.
    Ahead,
}

impl Forecast {
    pub fn new<'a>(now: Time, need: &Amount, free: &Amount, claims: impl Iterator<Item = &'a Claim>) -> Self {
        // A claim that went ahead counts as gone already. If its overstay could put the start off, that
        // would make time for more to go ahead, without end.
        let mut ends: Vec<(Time, &Amount)> = claims
            .map(|claim| (if claim.went_ahead { now } else { claim.expected_end(now) }, &claim.amount))
            .collect();
        ends.sort_by_key(|(end, _)| *end);
        let (mut start, mut spare) = (now, free.clone());
        for (end, amount) in ends {
            if end > start && need.fits_in(&spare) {
                break;
            }
            start = end;
            spare.add(amount);
        }
        spare.subtract(need);
        Self { start, spare }
    }

    /// A task of unknown duration never goes ahead.
    pub fn passage(&self, now: Time, amount: &Amount, duration: Option<Duration>) -> Option<Passage> {
        if amount.fits_in(&self.spare) {
            Some(Passage::Beside)
        } else {
            duration.filter(|duration| now + *duration <= self.start).map(|_| Passage::Ahead)
        }
    }
}
