//! One node: what it has, what is claimed on it, and what it has been told.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::Stamp;
use highwater_common::units::{Bytes, Time, duration};

use crate::amount::{Amount, Pool};
use crate::bookings::Booked;
use crate::durability::Batch;
use crate::forecast::Forecast;
use crate::health::Form;
use crate::lane::Priority;
use crate::leaving::{CLOSING_TIME, Displacement};
use crate::records::{AttemptRecord, NodeRecord};
use crate::sharing::Standing;

pub type ClaimId = u64;

/// Capacity taken on a node for a time, by any number of attempts.
#[derive(Debug)]
pub struct Claim {
    pub amount: Amount,
    pub since: Time,
    pub expected: Duration,
    /// It started ahead of a task that room is held for, on the expectation that it ends in time.
    pub went_ahead: bool,
    pub attempts: u32,
    /// That of its run.
    pub booking: Option<String>,
    /// For one that may not be started twice, and so cannot make way: the latest that it can end.
    pub firm_until: Option<Time>,
}

impl Claim {
    /// One that is overdue is expected to last as long again as it is overdue.
    pub fn expected_end(&self, now: Time) -> Time {
        let due = self.since + self.expected;
        due.max(now + (now - due))
    }
}

/// Room that is kept for a waiting task as it comes free.
#[derive(Clone, Debug)]
pub struct Hold {
    pub run: RunId,
    pub priority: Priority,
    pub standing: Standing,
    pub amount: Amount,
}

/// How far an attempt has got, as the coordinator knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Not to be sent until its record is on disk.
    Withheld,
    Unconfirmed,
    Confirmed,
    Stopping,
}

#[derive(Debug)]
pub struct Placed {
    pub record: AttemptRecord,
    pub claim: ClaimId,
    pub delivery: Delivery,
    pub used: Bytes,
    pub displaced: Option<Displacement>,
    /// On a signal.
    pub takes_checkpoints: bool,
}

#[derive(Debug)]
pub struct Node {
    pub record: NodeRecord,
    pub state: NodeState,
    /// Of the latest report.
    pub stamp: Stamp,
    pub heard_at: Option<Time>,
    /// When an attempt last left it.
    pub used_at: Option<Time>,
    pub lease_end: Time,
    /// The end of its allocation.
    pub ends_at: Option<Time>,
    pub form: Form,
    /// The batch that stores that it is up, under its present launcher.
    pub joined_in: Batch,
    pub pool: Pool,
    pub claims: BTreeMap<ClaimId, Claim>,
    pub attempts: BTreeMap<AttemptId, Placed>,
    /// The reservations of attempts that still run there, but no longer count and are being ended.
    pub stale: Bytes,
    pub hold: Option<Hold>,
    /// The run whose folder in memory it has.
    pub scratch: Option<RunId>,
    pub bookings: Vec<Booked>,
    /// How many times as long a task takes here as on the mean node.
    pub pace: f64,
    /// It can take less than its books show, as when it declined what seemed to fit. It gets nothing more until
    /// its next report.
    pub paused: bool,
    /// Tasks whose inputs it is to look at, and when it was last asked.
    pub probes: BTreeMap<(RunId, TaskId), Option<Time>>,
}

impl Node {
    pub fn new(record: NodeRecord, state: NodeState) -> Self {
        Self {
            pool: Pool::new(Amount::from(&record.offer)),
            record,
            state,
            stamp: Stamp::default(),
            heard_at: None,
            used_at: None,
            lease_end: Time::EPOCH,
            ends_at: None,
            form: Form::default(),
            joined_in: Batch::default(),
            claims: BTreeMap::new(),
            attempts: BTreeMap::new(),
            stale: Bytes::ZERO,
            hold: None,
            scratch: None,
            bookings: Vec::new(),
            pace: 1.0,
            paused: false,
            probes: BTreeMap::new(),
        }
    }

    pub fn name(&self) -> &NodeName {
        &self.record.name
    }

    /// Whether it is draining, backed off or quarantined.
    pub fn is_withdrawn(&self) -> bool {
        self.record.draining || self.record.health.is_withdrawn()
    }

    /// Whether it is worth waiting for room on it.
    pub fn is_in_service(&self) -> bool {
        self.state == NodeState::Up && !self.is_withdrawn()
    }

    /// Stale copies hold cpus and resources that nobody counts, and write the files of the tasks that they copy.
    pub fn takes_work(&self) -> bool {
        self.is_in_service() && !self.paused && self.stale == Bytes::ZERO && !self.is_being_tried()
    }

    /// Whether its allocation leaves time for a task, whatever the doubt in its duration.
    pub fn outlasts(&self, now: Time, expected: Option<Duration>) -> bool {
        let longest = || duration::from_seconds(expected.unwrap_or_default().as_secs_f64() * self.pace * 2.0);
        self.ends_at.is_none_or(|end| now + longest() + CLOSING_TIME <= end)
    }

    /// An amount as so many of this node's cpus, or the cpus that go with its memory if those are more.
    pub fn weight_of(&self, amount: &Amount) -> f64 {
        let Amount { memory, cpus, .. } = self.pool.capacity();
        amount.cpus.as_f64().max(cpus.as_f64() * amount.memory.as_f64() / memory.as_f64().max(1.0))
    }

    pub fn forecast(&self, now: Time, need: &Amount) -> Forecast {
        Forecast::new(now, need, self.pool.free(), self.claims.values())
    }
}
