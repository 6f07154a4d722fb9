//! Simulated time: what is to happen, in order.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use highwater_common::ids::AttemptId;
use highwater_common::link::{FetchId, Orders, Report};
use highwater_common::units::Time;
use highwater_scheduler::Batch;

use super::faults::Fault;
use super::machine::Exchange;

#[derive(Clone)]
pub enum Event {
    Report(Exchange, Box<Report>),
    Orders(Exchange, Box<Orders>),
    /// The agent gives up on an exchange, unless it has been answered.
    Failure(Exchange),
    /// The agent of this machine starts, unless it runs, and sees whether a report is due.
    Agent(usize),
    /// One message passes each way between an agent and its launcher.
    Socket(usize),
    /// An attempt's process grows to its peak, or reaches its end.
    Peak(usize, AttemptId),
    Exit(usize, AttemptId),
    /// A fetch of this machine ends.
    Fetched(usize, FetchId),
    /// A launcher sees to its paused attempts.
    Settle(usize),
    /// The coordinator starts, unless it runs, and sees to its timers.
    Coordinator,
    Commit,
    Stored {
        epoch: u32,
        batch: Batch,
    },
    /// A client submits a run, or sees whether it has to do so again.
    Submit(usize),
    Fault(Fault),
}

pub struct Clock {
    pub now: Time,
    pub rng: Rng,
    events: BTreeMap<(Time, u64), Event>,
    count: u64,
}

impl Clock {
    pub fn new(seed: u64) -> Self {
        Self { now: Time::EPOCH, rng: Rng::with_seed(seed), events: BTreeMap::new(), count: 0 }
    }

    pub fn at(&mut self, time: Time, event: Event) {
        self.count += 1;
        self.events.insert((time.max(self.now), self.count), event);
    }

    /// A time less than so many milliseconds from now.
    pub fn within(&mut self, millis: u64) -> Time {
        self.now + Duration::from_micros(self.rng.u64(..millis * 1000))
    }

    pub fn soon(&mut self, millis: u64, event: Event) -> Time {
        let time = self.within(millis);
        self.at(time, event);
        time
    }

    pub fn advance(&mut self) -> Event {
        let ((time, _), event) = self.events.pop_first().expect("agents never stop reporting");
        self.now = time;
        event
    }
}
