//! The coordinator's time: the wall clock at its start, and the monotonic clock from then on, so that
//! setting the clock ends no lease and makes no duration negative.

use std::time::{Instant, SystemTime};

use highwater_common::units::Time;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    wall: Time,
    monotonic: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { wall: SystemTime::now().into(), monotonic: Instant::now() }
    }

    pub fn now(self) -> Time {
        self.wall + self.monotonic.elapsed()
    }
}
