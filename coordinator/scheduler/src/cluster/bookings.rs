//! The bookings that are in force, and the attempts that are in their way.

use std::collections::BTreeSet;

use highwater_common::api::Booking;
use highwater_common::ids::AttemptId;
use highwater_common::units::Time;

use super::state::Timer;
use super::{Cluster, Delivery, NodeIndex};
use crate::outbox::Outbox;
use crate::records::Record;
use crate::timeline::{Booked, Owner};

impl Cluster {
    /// Puts a booking in force, without storing it. Its nodes must be known already.
    pub fn add_booking(&mut self, booking: Booking) {
        for part in &booking.parts {
            let Some(index) = self.find(&part.node) else { continue };
            let booked = Booked { id: booking.id.clone(), window: booking.window, amount: part.into() };
            self.update(index, |node| node.timeline.book(booked));
            self.calendar.booked_nodes.insert(index);
        }
        self.timers.set(booking.window.start, Timer::BookingOpensOrCloses);
        self.timers.set(booking.window.end, Timer::BookingOpensOrCloses);
        self.calendar.bookings.insert(booking.id.clone(), booking);
        self.calendar.version += 1;
    }

    pub fn remove_booking(&mut self, id: &str, outbox: &mut Outbox) {
        let Some(booking) = self.calendar.bookings.remove(id) else { return };
        for part in &booking.parts {
            let Some(index) = self.find(&part.node) else { continue };
            self.update(index, |node| node.timeline.unbook(id));
            if self[index].timeline.bookings().is_empty() {
                self.calendar.booked_nodes.remove(&index);
            }
        }
        outbox.store(Record::NoBooking(booking.id));
        self.calendar.version += 1;
    }

    /// Lists the bookings by their starts.
    pub fn bookings(&self) -> Vec<Booking> {
        let mut all: Vec<Booking> = self.calendar.bookings.values().cloned().collect();
        all.sort_by_key(|booking| booking.window.start);
        all
    }

    pub fn booking(&self, id: &str) -> Option<&Booking> {
        self.calendar.bookings.get(id)
    }

    pub fn has_bookings(&self) -> bool {
        !self.calendar.booked_nodes.is_empty()
    }

    /// Call this when a booking has opened or closed.
    pub(super) fn advance_calendar(&mut self, now: Time, outbox: &mut Outbox) {
        let over = self.calendar.bookings.values().filter(|booking| booking.window.end <= now);
        let over: Vec<String> = over.map(|booking| booking.id.clone()).collect();
        for id in over {
            self.remove_booking(&id, outbox);
        }
        for index in self.calendar.booked_nodes.clone() {
            self.note_freed(index);
        }
        self.calendar.version += 1;
    }

    /// Finds the attempts that have run on, or grown, into an open booking, and have not been told to end yet.
    pub fn attempts_in_booked_room(&self, now: Time) -> Vec<(NodeIndex, AttemptId)> {
        let mut found = Vec::new();
        for &index in &self.calendar.booked_nodes {
            let node = &self[index];
            if !node.timeline.bookings().iter().any(|booked| booked.is_open_at(now)) {
                continue;
            }
            let leaving: BTreeSet<Owner> = (node.attempts.values())
                .filter(|attempt| attempt.eviction.is_some() || attempt.delivery == Delivery::Stopping)
                .map(|attempt| attempt.claim)
                .collect();
            let claims = node.timeline.claims_to_evict(now, |owner| leaving.contains(&owner));
            let evicted = node.attempts.values().filter(|attempt| claims.contains(&attempt.claim));
            found.extend(evicted.map(|attempt| (index, attempt.record.id)));
        }
        found
    }
}
