//! Things that are due at given times. Nothing here reads a clock.

use std::collections::BTreeSet;

use highwater_common::units::Time;

#[derive(Debug)]
pub struct Timers<T>(BTreeSet<(Time, T)>);

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<T: Ord> Timers<T> {
    pub fn set(&mut self, due: Time, what: T) {
        self.0.insert((due, what));
    }

    pub fn cancel(&mut self, due: Time, what: T) {
        self.0.remove(&(due, what));
    }

    pub fn next_due(&self) -> Option<Time> {
        self.0.first().map(|(due, _)| *due)
    }

    /// Removes and returns the earliest entry, if it is due.
    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        if self.next_due()? > now {
            return None;
        }
        self.0.pop_first().map(|(_, what)| what)
    }
}
