//! The timeline's state, the changes to it, and what is free now.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::units::{Bytes, Time};

use super::future_use::Uncertain;
use super::{Booked, Claim, Hold, Owner};
use crate::amount::Amount;

/// The sum of the claims' memory in each interval of the future.
#[derive(Debug, Default)]
pub(super) struct Load {
    /// The time for which it was worked out, unless a claim has changed since.
    pub at: Option<Time>,
    pub by_interval: Vec<Uncertain>,
}

#[derive(Debug, Default)]
pub struct Timeline {
    capacity: Amount,
    /// The sum of the claims. With forecasts, its memory may be more than the capacity.
    taken: Amount,
    free: Amount,
    /// The sum of the claims' guaranteed memory.
    guaranteed: Bytes,
    /// How many claims have a forecast.
    forecasts: usize,
    load: RefCell<Load>,
    claims: BTreeMap<Owner, Claim>,
    bookings: Vec<Booked>,
    hold: Option<Hold>,
    releases: u64,
}

impl Timeline {
    pub fn new(capacity: Amount) -> Self {
        Self { free: capacity.clone(), capacity, ..Self::default() }
    }

    pub fn capacity(&self) -> &Amount {
        &self.capacity
    }

    pub fn taken(&self) -> &Amount {
        &self.taken
    }

    /// Returns what no claim is expected to use, even at its peak. Bookings and the hold may still keep a task from taking it.
    pub fn free(&self) -> &Amount {
        &self.free
    }

    pub fn guaranteed(&self) -> Bytes {
        self.guaranteed
    }

    /// Returns the memory that is free just now. Claims with a forecast may need it later.
    pub fn unguaranteed(&self) -> Bytes {
        self.capacity.memory - self.guaranteed
    }

    /// Like [`Self::free`], but with all the memory that is not guaranteed.
    pub fn free_just_now(&self) -> Amount {
        Amount { memory: self.unguaranteed(), ..self.free.clone() }
    }

    pub fn has_forecasts(&self) -> bool {
        self.forecasts > 0
    }

    pub(super) fn kept_load(&self) -> &RefCell<Load> {
        &self.load
    }

    pub fn claims(&self) -> &BTreeMap<Owner, Claim> {
        &self.claims
    }

    pub fn bookings(&self) -> &[Booked] {
        &self.bookings
    }

    pub fn hold(&self) -> Option<&Hold> {
        self.hold.as_ref()
    }

    /// Counts the changes after which a task may fit that did not fit before.
    pub fn releases(&self) -> u64 {
        self.releases
    }

    pub fn resize(&mut self, capacity: Amount) {
        self.capacity = capacity;
        self.recount();
    }

    /// Adds a claim. If its owner has one already, that one only lasts longer where the new one would.
    pub fn claim(&mut self, owner: Owner, claim: Claim) {
        self.load.get_mut().at = None;
        if let Some(shared) = self.claims.get_mut(&owner) {
            shared.expected = shared.expected.max(claim.expected);
            shared.latest_end = shared.latest_end.max(claim.latest_end);
            return;
        }
        self.taken.add(&claim.amount);
        self.guaranteed += claim.guaranteed();
        self.forecasts += usize::from(claim.following.is_some());
        self.free.subtract(&claim.amount);
        self.claims.insert(owner, claim);
    }

    /// Raises a claim that has no forecast.
    pub fn grow(&mut self, owner: Owner, extra: Bytes) {
        if let Some(claim) = self.claims.get_mut(&owner) {
            claim.amount.memory += extra;
            self.taken.memory += extra;
            self.guaranteed += extra;
            self.free.memory -= extra;
            self.load.get_mut().at = None;
        }
    }

    /// Moves a claim later, by a time for which its owner was paused. Its age then counts only the time that it has
    /// worked, and so does a `timeout`.
    pub fn postpone(&mut self, owner: Owner, delay: Duration) {
        if let Some(claim) = self.claims.get_mut(&owner) {
            claim.since = claim.since + delay;
            claim.latest_end = claim.latest_end.map(|end| end + delay);
            self.load.get_mut().at = None;
        }
    }

    /// Brings a claim that has a forecast up to date. Even if its memory is the same, time has passed, so a task may
    /// fit that did not before.
    pub fn follow(&mut self, owner: Owner, guaranteed: Bytes) {
        let Some(Claim { amount, following: Some(following), .. }) = self.claims.get_mut(&owner) else {
            return;
        };
        self.guaranteed = self.guaranteed - following.guaranteed + guaranteed;
        following.guaranteed = guaranteed;
        let above_peak = guaranteed - amount.memory;
        amount.memory += above_peak;
        self.taken.memory += above_peak;
        self.recount();
    }

    pub fn release(&mut self, owner: Owner) {
        if let Some(claim) = self.claims.remove(&owner) {
            self.taken.subtract(&claim.amount);
            self.guaranteed -= claim.guaranteed();
            self.forecasts -= usize::from(claim.following.is_some());
            self.recount();
        }
    }

    pub fn book(&mut self, booked: Booked) {
        self.bookings.push(booked);
        self.releases += 1;
    }

    pub fn unbook(&mut self, id: &str) {
        self.bookings.retain(|booked| booked.id != id);
        self.releases += 1;
    }

    /// Sets the hold, or updates it for the same task.
    pub fn set_hold(&mut self, hold: Hold) {
        self.hold = Some(hold);
    }

    pub fn drop_hold(&mut self) {
        self.hold = None;
        for claim in self.claims.values_mut() {
            claim.went_ahead = false;
        }
        self.releases += 1;
    }

    /// With forecasts, or after the capacity has shrunk, more may be taken than there is. So `free` cannot simply be
    /// added to.
    fn recount(&mut self) {
        self.load.get_mut().at = None;
        self.free.clone_from(&self.capacity);
        self.free.subtract(&self.taken);
        self.releases += 1;
    }
}
