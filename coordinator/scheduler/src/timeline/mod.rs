//! What is free of a capacity, now and later. Each node has a [`Timeline`], and so do each run's bounds.
//!
//! Dispatch, backfill, bookings, plans and forecasts all ask this one type.

mod backfill;
mod bookings;
mod busy;
mod claims;
mod future_use;
mod over_time;
mod present;

pub use self::backfill::{Backfill, Opening};
pub use self::bookings::Admission;
pub use self::busy::Viewpoint;
pub use self::claims::{Booked, Claim, Hold, Owner};
pub use self::present::Timeline;
