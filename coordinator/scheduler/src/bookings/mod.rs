//! Bookings in force: who may start beside them, and who must make way.

mod calendar;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use highwater_common::api::{BookedPart, Booking, Window};
use highwater_common::ids::AttemptId;
use highwater_common::units::Time;

pub use self::calendar::{Conflict, Wanted};
use crate::amount::Amount;
use crate::cluster::NodeIndex;
use crate::leaving::Displacement;
use crate::node::{Claim, ClaimId, Delivery, Node};
use crate::records::Record;
use crate::{Scheduler, Timer};

/// A task of unknown duration may start this long before a booking that needs its room.
pub const UNKNOWN_STAY: Duration = Duration::from_secs(3600);
/// The same for one that cannot be requeued and has no timeout. Without a bound, any booking would keep it out.
pub const UNLIMITED_STAY: Duration = Duration::from_secs(24 * 3600);

/// A booking's part of one node.
#[derive(Clone, Debug)]
pub struct Booked {
    pub id: String,
    pub window: Window,
    pub amount: Amount,
}

impl Booked {
    pub fn is_open_at(&self, time: Time) -> bool {
        (self.window.start..self.window.end).contains(&time)
    }
}

impl From<&BookedPart> for Amount {
    fn from(part: &BookedPart) -> Self {
        Self { memory: part.memory_bytes, cpus: part.cpus, resources: part.resources.clone() }
    }
}

/// An amount in use, and the booking that its run has.
type Use<'a> = (&'a Amount, Option<&'a str>);

impl Claim {
    fn as_use(&self) -> Use<'_> {
        (&self.amount, self.booking.as_deref())
    }
}

/// What bookings say to a start.
#[derive(Clone, Copy, Debug)]
pub enum Admission<'a> {
    /// It fits in what is left of its own booking, which no hold can keep from it.
    Booked,
    Unbooked,
    InTheWayOf(&'a Booked),
}

impl Node {
    /// All that is spoken for at a time: each open booking in full, and whatever runs beyond them.
    fn demand<'a>(&self, time: Time, uses: impl Iterator<Item = Use<'a>>) -> Amount {
        let mut open: Vec<_> =
            self.bookings.iter().filter(|it| it.is_open_at(time)).map(|it| (it, it.amount.clone())).collect();
        let mut total = Amount::default();
        open.iter().for_each(|(booked, _)| total.add(&booked.amount));
        for (amount, booking) in uses {
            let mut beyond = amount.clone();
            if let Some((_, left)) = open.iter_mut().find(|(booked, _)| Some(booked.id.as_str()) == booking) {
                beyond.subtract(left);
                left.subtract(amount);
            }
            total.add(&beyond);
        }
        total
    }

    /// What is expected to be running at a time, now or later.
    fn uses_at(&self, now: Time, time: Time) -> impl Iterator<Item = Use<'_>> {
        let stays =
            move |claim: &&Claim| time <= now || claim.firm_until.unwrap_or(claim.expected_end(now)) > time;
        self.claims.values().filter(stays).map(Claim::as_use)
    }

    /// What nobody has spoken for at a time.
    pub fn unspoken(&self, now: Time, time: Time) -> Amount {
        let mut left = self.pool.capacity().clone();
        left.subtract(&self.demand(time, self.uses_at(now, time)));
        left
    }

    fn left_of(&self, booked: &Booked) -> Amount {
        let mut left = booked.amount.clone();
        self.claims
            .values()
            .filter(|claim| claim.booking.as_ref() == Some(&booked.id))
            .for_each(|claim| left.subtract(&claim.amount));
        left
    }

    /// For a task that would be here during `stay`. `is_firm`: it could not be requeued.
    pub fn admission(&self, now: Time, stay: Window, wanted: Use, is_firm: bool) -> Admission<'_> {
        let own = self.bookings.iter().find(|it| Some(it.id.as_str()) == wanted.1 && it.is_open_at(now));
        let is_booked = own.is_some_and(|own| wanted.0.fits_in(&self.left_of(own)));
        let is_crowded = |booked: &&Booked| {
            let time = booked.window.start.max(stay.start);
            let mut allowed = self.demand(time, self.uses_at(now, time));
            allowed.add(&self.unspoken(now, time));
            time < stay.end.min(booked.window.end)
                && !self.demand(time, self.uses_at(now, time).chain([wanted])).fits_in(&allowed)
        };
        // What overstays its own booking does so at its own risk.
        match self.bookings.iter().filter(|_| is_firm || !is_booked).find(is_crowded) {
            Some(booked) => Admission::InTheWayOf(booked),
            None if is_booked => Admission::Booked,
            None => Admission::Unbooked,
        }
    }

    /// The claims that must go for the open bookings to have their room: the youngest first, and booked ones last.
    fn overstayers(&self, now: Time) -> Vec<ClaimId> {
        let leaving =
            self.attempts.values().filter(|it| it.displaced.is_some() || it.delivery == Delivery::Stopping);
        let leaving: BTreeSet<ClaimId> = leaving.map(|placed| placed.claim).collect();
        let mut staying: Vec<_> = self.claims.iter().filter(|(id, _)| !leaving.contains(id)).collect();
        staying.sort_by_key(|(id, claim)| (claim.booking.is_some(), Reverse(claim.since), Reverse(**id)));
        let excess = |claims: &[(&ClaimId, &Claim)]| {
            let mut excess = self.demand(now, claims.iter().map(|(_, claim)| claim.as_use()));
            excess.subtract(self.pool.capacity());
            excess
        };
        let (mut gone, mut next) = (Vec::new(), 0);
        while next < staying.len() && !excess(&staying).fits_in(&Amount::default()) {
            let mut without = staying.clone();
            let (id, claim) = without.remove(next);
            if claim.firm_until.is_none() && !excess(&staying).fits_in(&excess(&without)) {
                gone.push(*id);
                staying = without;
            } else {
                next += 1;
            }
        }
        gone
    }
}

impl Scheduler {
    /// Puts a booking in force: a new one, or one from the store after its nodes.
    pub fn restore_booking(&mut self, booking: Booking) {
        for part in &booking.parts {
            let Some(index) = self.cluster.find(&part.node) else { continue };
            let booked = Booked { id: booking.id.clone(), window: booking.window, amount: part.into() };
            self.cluster.update(index, |node| node.bookings.push(booked));
            self.booked_nodes.insert(index);
            self.cluster.freed.insert(index);
        }
        self.timers.extend([booking.window.start, booking.window.end].map(|time| (time, Timer::Bookings)));
        self.bookings.insert(booking.id.clone(), booking);
        self.load_changes += 1;
    }

    pub fn bookings(&self) -> Vec<Booking> {
        let mut all: Vec<Booking> = self.bookings.values().cloned().collect();
        all.sort_by_key(|booking| booking.window.start);
        all
    }

    pub fn booking(&self, id: &str) -> Option<&Booking> {
        self.bookings.get(id)
    }

    /// Its runs go on like any others.
    pub fn remove_booking(&mut self, id: &str) {
        let Some(booking) = self.bookings.remove(id) else { return };
        for index in booking.parts.iter().filter_map(|part| self.cluster.find(&part.node)).collect::<Vec<_>>()
        {
            if self
                .cluster
                .update(index, |node| (node.bookings.retain(|it| it.id != id), node.bookings.is_empty()).1)
            {
                self.booked_nodes.remove(&index);
            }
            self.cluster.freed.insert(index);
        }
        self.changes.records.push(Record::NoBooking(booking.id));
        self.touched.extend(self.runs.keys());
        self.load_changes += 1;
    }

    /// A booking has opened or closed.
    pub(crate) fn turn_calendar(&mut self, now: Time) {
        let over = self.bookings.values().filter(|booking| booking.window.end <= now);
        over.map(|booking| booking.id.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|id| self.remove_booking(id));
        self.cluster.freed.extend(&self.booked_nodes);
        self.touched.extend(self.runs.keys());
    }

    /// Ends what has overstayed, or grown, into an open booking. It is queued again at no cost to its task.
    pub(crate) fn clear_booked_room(&mut self, now: Time) {
        let is_open = |index: &NodeIndex| self.cluster[*index].bookings.iter().any(|it| it.is_open_at(now));
        for index in self.booked_nodes.iter().copied().filter(is_open).collect::<Vec<_>>() {
            let (node, claims) = (&self.cluster[index], self.cluster[index].overstayers(now));
            let attempts = node.attempts.iter().filter(|(_, placed)| claims.contains(&placed.claim));
            for (attempt, delivery) in
                attempts.map(|(id, it)| (*id, it.delivery)).collect::<Vec<(AttemptId, _)>>()
            {
                if delivery == Delivery::Withheld {
                    self.on_declined(index, attempt, None);
                } else {
                    self.make_way(index, attempt);
                }
            }
        }
    }

    fn make_way(&mut self, index: NodeIndex, attempt: AttemptId) {
        let node = &self.cluster[index];
        let grown = node.attempts.get(&attempt).and_then(|placed| {
            Some(node.claims[&placed.claim].amount.memory).filter(|has| *has > placed.record.claim.memory)
        });
        // At its first size it would fit beside the booking again, and grow again, for as long as that is open.
        if let Some(run) = self.runs.get_mut(&attempt.run).filter(|_| grown.is_some()) {
            let record = run.record_mut(attempt.task);
            record.setbacks_mut().exceeded = record.setbacks().exceeded.max(grown);
            self.touched.insert(attempt.run);
        }
        self.displace(index, attempt, Displacement::Booking);
    }
}
