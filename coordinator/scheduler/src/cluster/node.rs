//! One node: what it has, what runs on it, and what it has been told.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use highwater_common::api::{Condition, NodeHealth, NodeState};
use highwater_common::content::Placed;
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{PeerOffer, Stamp};
use highwater_common::units::{Bytes, Time, duration};

use super::bandwidth::Bandwidth;
use crate::amount::Amount;
use crate::outbox::Batch;
use crate::records::{AttemptRecord, NodeRecord};
use crate::timeline::{Claim, Owner, Timeline};

/// The end of an allocation is kept free for this long, so that reports can arrive and its agent can stop.
pub(super) const CLOSING_TIME: Duration = Duration::from_secs(5);

/// A node's position in the cluster. It stays valid, but a new node may take over the position of a removed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeIndex(u32);

impl NodeIndex {
    pub(super) fn at(position: usize) -> Self {
        Self(position.try_into().unwrap_or(u32::MAX))
    }

    pub(super) fn position(self) -> usize {
        self.0 as usize
    }
}

/// How far the order for an attempt has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The order to start it is not sent until its record is on disk.
    Withheld,
    /// The node is being told to start it.
    Unconfirmed,
    /// The node has reported it as running.
    Confirmed,
    /// The node is being told to end it.
    Stopping,
}

/// Why an attempt is ended early and queued again, without using up a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Booking,
    Drain,
    AllocationEnd,
}

impl Eviction {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Booking => "was ended to make way for a booking",
            Self::Drain => "was moved, as its node is drained",
            Self::AllocationEnd => "was moved, as its node's allocation ends",
        }
    }
}

/// An attempt that has been placed on a node, and has not ended.
#[derive(Debug)]
pub struct NodeAttempt {
    pub record: AttemptRecord,
    /// The key of its claim in the node's timeline.
    pub claim: Owner,
    pub delivery: Delivery,
    /// The memory in use, as last reported.
    pub used: Bytes,
    pub eviction: Option<Eviction>,
    /// Whether the task writes a checkpoint when it is sent a signal.
    pub takes_checkpoints: bool,
    /// How long it takes to checkpoint and stop the task. `None` if the task cannot go on elsewhere.
    pub time_to_move: Option<Duration>,
}

/// Tells a fetch from all others since the coordinator's start.
pub type FetchSerial = u64;

/// A fetch that a node has been told to carry out.
#[derive(Debug)]
pub struct NodeFetch {
    pub run: RunId,
    pub task: TaskId,
    /// The files that the node has whole once the fetch has succeeded.
    pub files: Vec<Placed>,
    /// The bytes that no earlier fetch was bringing, and where most of them come from.
    pub bytes: Bytes,
    pub source: Option<NodeName>,
    /// The room that the task will want on the node, and for how long.
    pub amount: Amount,
    pub duration: Option<Duration>,
    pub since: Time,
    /// When it was expected to end.
    pub due: Time,
    /// Whether the node has reported it as under way.
    pub is_confirmed: bool,
}

/// The data that comes to a node. None of this is stored.
#[derive(Debug, Default)]
pub struct Inflow {
    pub fetches: BTreeMap<FetchSerial, NodeFetch>,
    pub bandwidth: Bandwidth,
    /// The end of the last transfer that went into `bandwidth`.
    pub measured_until: Time,
    /// All that the node has fetched since the coordinator's start.
    pub fetched: Bytes,
}

/// Where a dataset is, as far as placement needs to know. One that is lost is on no node.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct DatasetPlaces {
    pub size: Bytes,
    /// Each node that has any of it, with the bytes that it lacks. `None` means that a task can read it there at once.
    pub nodes: Vec<(NodeIndex, Option<Bytes>)>,
}

/// The node's latest failures. They matter too briefly to be stored.
#[derive(Debug, Default)]
pub struct RecentFailures {
    /// The tasks that have failed on this node and on no other, since the node's last success.
    pub tasks: Vec<(RunId, TaskId)>,
    pub last_at: Option<Time>,
}

#[derive(Debug)]
pub struct Node {
    pub record: NodeRecord,
    pub state: NodeState,
    pub timeline: Timeline,
    pub attempts: BTreeMap<AttemptId, NodeAttempt>,
    /// Those of the attempts that are paused, waiting for memory.
    pub(super) paused_ids: BTreeSet<AttemptId>,
    /// The tasks whose files the node is to look at, each with the time at which the node was last asked.
    pub probes: BTreeMap<(RunId, TaskId), Option<Time>>,
    pub inflow: Inflow,
    /// How other nodes reach this one, as last reported.
    pub offer_to_peers: Option<Box<PeerOffer>>,
    /// The run whose scratch folder is on this node.
    pub scratch: Option<RunId>,
    /// The memory of its datasets, which is left out of the timeline's capacity.
    pub dataset_memory: Bytes,
    /// Whether it has reported all its datasets since it came up, or since the coordinator's restart.
    pub has_listed_datasets: bool,
    /// The stamp of the node's latest report.
    pub stamp: Stamp,
    pub heard_at: Option<Time>,
    pub lease_end: Time,
    /// When an attempt last left the node.
    pub used_at: Option<Time>,
    /// When the node's Slurm allocation ends.
    pub ends_at: Option<Time>,
    /// The batch that stores that the node is up, under its present launcher.
    pub joined_in: Batch,
    pub failures: RecentFailures,
    /// How many times as long a task takes here as on the mean node.
    pub pace: f64,
    /// The node can take less than its timeline shows, as when it has declined a task that seemed to fit. It gets no
    /// new task until its next report.
    pub is_holding_off: bool,
}

impl Node {
    pub(super) fn new(record: NodeRecord, state: NodeState) -> Self {
        Self {
            timeline: Timeline::new(Amount::from(&record.offer)),
            record,
            state,
            attempts: BTreeMap::new(),
            paused_ids: BTreeSet::new(),
            probes: BTreeMap::new(),
            inflow: Inflow::default(),
            offer_to_peers: None,
            scratch: None,
            dataset_memory: Bytes::ZERO,
            has_listed_datasets: false,
            stamp: Stamp::default(),
            heard_at: None,
            lease_end: Time::EPOCH,
            used_at: None,
            ends_at: None,
            joined_in: Batch::default(),
            failures: RecentFailures::default(),
            pace: 1.0,
            is_holding_off: false,
        }
    }

    pub fn name(&self) -> &NodeName {
        &self.record.name
    }

    pub fn capacity(&self) -> &Amount {
        self.timeline.capacity()
    }

    pub fn claim_of(&self, attempt: &NodeAttempt) -> &Claim {
        &self.timeline.claims()[&attempt.claim]
    }

    /// Whether the node is draining, backed off or quarantined.
    pub fn is_withdrawn(&self) -> bool {
        self.record.draining || self.record.health.is_withdrawn()
    }

    /// Whether it is worth waiting for room on this node.
    pub fn is_in_service(&self) -> bool {
        self.state == NodeState::Up && !self.is_withdrawn()
    }

    /// Whether a task can start here now, if there is room. Stale attempts rule that out, because they use cpus that
    /// nobody counts, and write the same files as the attempts that replace them.
    pub fn takes_work(&self) -> bool {
        self.is_in_service()
            && !self.is_holding_off
            && self.stale_memory() == Bytes::ZERO
            && self.probation_task_start().is_none()
    }

    /// Whether removing the node would lose anything.
    pub fn is_in_use(&self) -> bool {
        !self.attempts.is_empty()
            || !self.probes.is_empty()
            || !self.inflow.fetches.is_empty()
            || self.scratch.is_some()
            || self.dataset_memory > Bytes::ZERO
            || !self.timeline.bookings().is_empty()
    }

    /// Whether the node has anything going on that it should report on often.
    pub fn should_report_often(&self) -> bool {
        !self.attempts.is_empty()
            || !self.probes.is_empty()
            || !self.inflow.fetches.is_empty()
            || self.is_holding_off
            || self.stale_memory() > Bytes::ZERO
    }

    pub(super) fn stale_memory(&self) -> Bytes {
        self.timeline.claims().get(&Owner::StaleAttempts).map_or(Bytes::ZERO, |claim| claim.amount.memory)
    }

    /// A node on probation may run one task. Returns when that task started, if it has.
    pub(super) fn probation_task_start(&self) -> Option<Time> {
        let health = &self.record.health;
        if health.condition != Condition::OnProbation {
            return None;
        }
        let mut starts = self.attempts.values().map(|attempt| attempt.record.shown.started_at);
        starts.find(|start| *start >= health.until)
    }

    /// Converts a duration on the mean node to one on this node.
    pub fn paced(&self, duration: Duration) -> Duration {
        duration::from_seconds(duration.as_secs_f64() * self.pace)
    }

    /// Whether the node's allocation has time left for a task, even if that takes twice as long as expected.
    pub fn outlasts(&self, now: Time, expected: Option<Duration>) -> bool {
        let longest = || self.paced(expected.unwrap_or_default()).saturating_mul(2);
        self.ends_at.is_none_or(|end| now + longest() + CLOSING_TIME <= end)
    }

    /// Expresses an amount in cpus of this node: its cpus, or the cpus that go with its memory if those are more.
    pub fn cpu_equivalent(&self, amount: &Amount) -> f64 {
        let Amount { memory, cpus, .. } = self.capacity();
        let share_of_memory = amount.memory.as_f64() / memory.as_f64().max(1.0);
        amount.cpus.as_f64().max(cpus.as_f64() * share_of_memory)
    }

    pub fn health(&self, now: Time) -> NodeHealth {
        let health = &self.record.health;
        NodeHealth {
            condition: health.condition,
            until: health.is_withdrawn().then_some(health.until),
            risk: health.risk.score(now),
            failures_in_a_row: u32::try_from(self.failures.tasks.len()).unwrap_or(u32::MAX),
            alarms: health.alarms(),
            evidence: health.signs.clone(),
        }
    }
}

/// Returns how much time an allocation must have left for a task that is likely to take `likely`. A task that can
/// move needs only enough time to make the move worth while.
pub fn time_needed_in_allocation(likely: Duration, time_to_move: Option<Duration>) -> Duration {
    let stay = match time_to_move {
        None => likely,
        Some(to_move) => likely.max(to_move + CLOSING_TIME).min(to_move.saturating_mul(3)),
    };
    stay.saturating_add(CLOSING_TIME)
}
