//! The three ways to lay claim to room: using it, booking it, and having it held.

use std::time::Duration;

use highwater_common::api::Window;
use highwater_common::ids::{AttemptId, RunId};
use highwater_common::units::{Bytes, Time};

use crate::amount::Amount;
use crate::memory_forecast::MemoryForecast;
use crate::priority::Contender;

/// Who uses the room of a [`Claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The attempts of a `full-parallel` stage on one node share the claim of the first of them.
    Attempt(AttemptId),
    Scratch(RunId),
    /// Attempts that still run on the node, although the coordinator has given them up and wants them ended.
    StaleAttempts,
}

impl Owner {
    pub fn run(self) -> Option<RunId> {
        match self {
            Self::Attempt(attempt) => Some(attempt.run),
            Self::Scratch(run) => Some(run),
            Self::StaleAttempts => None,
        }
    }
}

/// Room that is in use now, and is expected to come free later.
#[derive(Clone, Debug)]
pub struct Claim {
    /// For a claim with a forecast, the memory is its likely peak.
    pub amount: Amount,
    /// When the claim began, put off by the time for which its owner has been paused.
    pub since: Time,
    pub expected: Duration,
    /// The standard deviation of `expected`, as a share of it. `None` if nothing is known of the duration.
    pub doubt: Option<f64>,
    pub following: Option<Following>,
    /// The booking of the owner's run.
    pub booking: Option<String>,
    /// Set if the owner cannot be evicted, because it may not be started twice. It ends by this time.
    pub latest_end: Option<Time>,
    /// Whether it started ahead of the task that room is held for, because it should end in time.
    pub went_ahead: bool,
}

/// The state of a claim whose memory follows its use.
#[derive(Clone, Copy, Debug)]
pub struct Following {
    pub forecast: MemoryForecast,
    /// The memory that the node guarantees to the attempt, as last reported.
    pub guaranteed: Bytes,
}

impl From<MemoryForecast> for Following {
    fn from(forecast: MemoryForecast) -> Self {
        Self { forecast, guaranteed: forecast.at_start() }
    }
}

impl Claim {
    pub fn new(amount: Amount, since: Time, expected: Duration) -> Self {
        Self {
            amount,
            since,
            expected,
            doubt: None,
            following: None,
            booking: None,
            latest_end: None,
            went_ahead: false,
        }
    }

    /// Returns the memory that nobody else can have just now.
    pub fn guaranteed(&self) -> Bytes {
        self.following.map_or(self.amount.memory, |following| following.guaranteed)
    }

    /// A claim that is overdue by some time is expected to last that much longer still.
    pub fn expected_end(&self, now: Time) -> Time {
        let due = self.since + self.expected;
        let overdue_by = now - due;
        due.max(now + overdue_by)
    }

    /// Returns the time from which a booking can count on having this room.
    pub(super) fn end_for_bookings(&self, now: Time) -> Time {
        self.latest_end.unwrap_or(self.expected_end(now))
    }
}

/// The part of a booking that is on one node.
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

    pub(super) fn has_id(&self, id: Option<&str>) -> bool {
        Some(self.id.as_str()) == id
    }
}

/// Room that is kept for a waiting task as it comes free, so that smaller tasks cannot starve that task.
#[derive(Clone, Debug)]
pub struct Hold {
    pub holder: Contender,
    pub amount: Amount,
    /// How long the task should run, once it has started.
    pub expected: Duration,
}
