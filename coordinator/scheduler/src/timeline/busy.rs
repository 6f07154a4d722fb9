//! The timeline as a list of busy periods, which is how the planner and dry runs take it.

use highwater_common::api::Window;
use highwater_common::ids::RunId;
use highwater_common::units::Time;

use super::{Booked, Claim, Timeline};
use crate::amount::Amount;

/// Says who is planning. Their own claims and their own booking are not in their way.
#[derive(Clone, Copy, Default)]
pub struct Viewpoint<'a> {
    pub run: Option<RunId>,
    pub booking: Option<&'a str>,
}

impl Timeline {
    /// Lists what others take from now on: their bookings, and their claims that are not inside those bookings.
    pub fn busy_periods(&self, now: Time, viewpoint: Viewpoint) -> Vec<(Window, &Amount)> {
        let bookings = || self.bookings().iter().filter(|booked| !booked.has_id(viewpoint.booking));
        let is_inside_booking = |claim: &Claim| {
            bookings()
                .any(|booked: &Booked| booked.has_id(claim.booking.as_deref()) && booked.is_open_at(now))
        };
        let mut periods: Vec<_> = bookings().map(|booked| (booked.window, &booked.amount)).collect();
        for (owner, claim) in self.claims() {
            let is_own = viewpoint.run.is_some() && owner.run() == viewpoint.run;
            if !is_own && !is_inside_booking(claim) {
                periods.push((Window { start: now, end: claim.expected_end(now) }, &claim.amount));
            }
        }
        periods
    }

    /// Returns when the task that room is held for should run, and what it will take.
    pub fn held_period(&self, now: Time) -> Option<(Window, &Amount)> {
        let hold = self.hold()?;
        let start = self.opening_for(now, &hold.amount).start;
        Some((Window { start, end: start + hold.expected }, &hold.amount))
    }
}
