//! What is free once bookings are counted, who may start beside them, and who must be evicted for them.

use std::cmp::Reverse;
use std::time::Duration;

use highwater_common::api::Window;
use highwater_common::units::Time;

use super::{Booked, Claim, Owner, Timeline};
use crate::amount::Amount;

/// The expected end of an overdue claim keeps moving later. A window that is offered after such a claim allows for
/// this much more delay, so that the user has time to book it.
const OVERDUE_MARGIN: Duration = Duration::from_secs(60);

/// An amount that is or would be in use, and the booking of the run that uses it.
type Use<'a> = (&'a Amount, Option<&'a str>);

fn use_of(claim: &Claim) -> Use<'_> {
    (&claim.amount, claim.booking.as_deref())
}

/// How a task that wants to start stands with the bookings of a node.
#[derive(Clone, Copy, Debug)]
pub enum Admission<'a> {
    /// It fits in what is left of its run's booking, and so may ignore a hold.
    InOwnBooking,
    /// It is in the way of no booking.
    Clear,
    InTheWayOf(&'a Booked),
}

impl Timeline {
    /// Returns what is neither booked nor expected to be in use at `time`.
    fn free_at(&self, now: Time, time: Time) -> Amount {
        let mut free = self.capacity().clone();
        free.subtract(&self.demand(time, self.uses_at(now, time)));
        free
    }

    /// Returns what a new booking could have during the whole window.
    pub fn free_throughout(&self, now: Time, window: Window) -> Amount {
        let mut free = self.free_at(now, window.start);
        // Demand rises only where a booking starts.
        for booked in self.bookings() {
            if (window.start..window.end).contains(&booked.window.start) {
                free.clamp_to(&self.free_at(now, booked.window.start));
            }
        }
        free
    }

    /// Lists the times from which a new booking could have the room of each claim.
    pub fn claim_ends(&self, now: Time) -> impl Iterator<Item = Time> {
        self.claims().values().map(move |claim| {
            let is_overdue = claim.since + claim.expected <= now;
            claim.end_for_bookings(if is_overdue { now + OVERDUE_MARGIN } else { now })
        })
    }

    /// Judges a task that would use `wanted` during `stay`.
    pub fn admission(&self, now: Time, stay: Window, wanted: Use, can_be_evicted: bool) -> Admission<'_> {
        let (amount, booking) = wanted;
        let own = self.bookings().iter().find(|booked| booked.has_id(booking) && booked.is_open_at(now));
        let is_in_own_booking = own.is_some_and(|own| amount.fits_in(&self.left_of(own)));
        // If such a task runs on into the next booking, it is simply evicted.
        if is_in_own_booking && can_be_evicted {
            return Admission::InOwnBooking;
        }
        let would_be_crowded = |booked: &&Booked| {
            let time = booked.window.start.max(stay.start);
            if time >= stay.end.min(booked.window.end) {
                return false;
            }
            let mut allowed = self.demand(time, self.uses_at(now, time));
            allowed.add(&self.free_at(now, time));
            !self.demand(time, self.uses_at(now, time).chain([wanted])).fits_in(&allowed)
        };
        match self.bookings().iter().find(would_be_crowded) {
            Some(booked) => Admission::InTheWayOf(booked),
            None if is_in_own_booking => Admission::InOwnBooking,
            None => Admission::Clear,
        }
    }

    /// Chooses the claims to evict so that the open bookings have their room: those of runs without a booking
    /// first, and the youngest first. Claims for which `is_leaving` holds count as gone already.
    pub fn claims_to_evict(&self, now: Time, is_leaving: impl Fn(Owner) -> bool) -> Vec<Owner> {
        let is_staying = |owner: Owner| owner != Owner::StaleAttempts && !is_leaving(owner);
        let mut staying: Vec<_> = self.claims().iter().filter(|(owner, _)| is_staying(**owner)).collect();
        staying.sort_by_key(|(owner, claim)| {
            let serial = if let Owner::Attempt(attempt) = owner { attempt.serial } else { 0 };
            (claim.booking.is_some(), Reverse((claim.since, serial)))
        });
        let excess = |claims: &[(&Owner, &Claim)]| {
            let mut excess = self.demand(now, claims.iter().map(|(_, claim)| use_of(claim)));
            excess.subtract(self.capacity());
            excess
        };
        let (mut evicted, mut next) = (Vec::new(), 0);
        while next < staying.len() && !excess(&staying).fits_in(&Amount::default()) {
            let mut others = staying.clone();
            let (owner, claim) = others.remove(next);
            let would_help = !excess(&staying).fits_in(&excess(&others));
            if claim.latest_end.is_none() && would_help {
                evicted.push(*owner);
                staying = others;
            } else {
                next += 1;
            }
        }
        evicted
    }

    /// Adds up each booking that is open at `time` in full, and whatever the uses need beyond their own bookings.
    fn demand<'a>(&self, time: Time, uses: impl Iterator<Item = Use<'a>>) -> Amount {
        let mut total = Amount::default();
        let mut unused = Vec::new();
        for booked in self.bookings().iter().filter(|booked| booked.is_open_at(time)) {
            total.add(&booked.amount);
            unused.push((booked, booked.amount.clone()));
        }
        for (amount, booking) in uses {
            let mut beyond = amount.clone();
            if let Some((_, left)) = unused.iter_mut().find(|(booked, _)| booked.has_id(booking)) {
                beyond.subtract(left);
                left.subtract(amount);
            }
            total.add(&beyond);
        }
        total
    }

    /// Lists what is expected to be in use at `time`, which is now or later.
    fn uses_at(&self, now: Time, time: Time) -> impl Iterator<Item = Use<'_>> {
        let lasts = move |claim: &&Claim| time <= now || claim.end_for_bookings(now) > time;
        self.claims().values().filter(lasts).map(use_of)
    }

    fn left_of(&self, booked: &Booked) -> Amount {
        let mut left = booked.amount.clone();
        for claim in self.claims().values().filter(|claim| booked.has_id(claim.booking.as_deref())) {
            left.subtract(&claim.amount);
        }
        left
    }
}
