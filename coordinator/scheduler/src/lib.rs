//! Run state, policies and placement. Pure: an event and the time go in, and changed records and effects
//! come out. The live coordinator and `plan` drive the same code.
//!
//! A driver calls the `on_*` methods for what has happened, then [`Scheduler::dispatch`], and then
//! [`Scheduler::take_changes`]. One that talks to agents leaves that to [`Links`].

mod agenda;
mod amount;
mod attempts;
mod bookings;
mod candidate;
mod choices;
mod cluster;
mod demand;
mod dispatch;
mod durability;
mod explain;
pub mod fit;
mod forecast;
mod graph;
mod health;
mod holds;
mod homes;
mod lane;
mod leaving;
mod lifecycle;
mod links;
mod membership;
mod node;
mod orders;
mod pipes;
pub mod plan;
mod planning;
mod probes;
mod reasons;
mod recipe;
pub mod records;
mod reopening;
mod reports;
mod results;
mod resume;
mod rivals;
mod run;
mod scratch;
mod sharing;
mod sizing;
mod spark;
mod stages;
mod throttle;
mod verdict;
mod views;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use highwater_common::api::{Booking, Change};
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::units::Time;
use highwater_predictor::Predictor;

use crate::cluster::{Cluster, NodeIndex};
use crate::durability::Deferred;
use crate::records::Record;
use crate::run::{Run, TrialKey};

pub use bookings::{Conflict, Wanted};
pub use demand::{NodeUse, Supply, Want};
pub use durability::Batch;
pub use health::Risk;
pub use homes::Hosts;
pub use lifecycle::{PreparedRun, RunSource};
pub use links::{Links, Reply};
pub use membership::{NameTaken, UnknownNode};
pub use planning::{Review, Reviewed};
pub use resume::Precedents;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Counts the coordinator's starts.
    pub epoch: u32,
    /// How long a node may be silent before its attempts are lost.
    pub lease: Duration,
    /// Whether a run bounded to more cpus than there are gets that many all the same, as with `make -j`.
    pub oversubscribe: bool,
}

/// What the driver has to store and do.
#[derive(Debug, Default)]
pub struct Changes {
    /// In order. Of several with one key, the last counts.
    pub records: Vec<Record>,
    /// Nodes that have new orders.
    pub woken: BTreeSet<NodeName>,
    pub progress: Vec<(RunId, Change)>,
    /// For [`Scheduler::on_stored`], once these records and all earlier ones are on disk.
    pub batch: Option<Batch>,
    /// Orders wait for that.
    pub is_urgent: bool,
    /// How many attempts the records start.
    pub starts: usize,
    /// Runs that have ended, and that the scheduler no longer holds.
    pub ended: Vec<RunId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Bookings,
    Lease(NodeIndex),
    /// The end of a back-off or a quarantine.
    Term(NodeIndex),
    Trial(RunId, TrialKey),
    RunTimeout(RunId),
    /// The end of the wait for a node that is down, and has files of the run.
    Homes(RunId),
    RetryDelay(RunId, TaskId),
}

pub struct Scheduler {
    config: Config,
    predictor: Predictor,
    /// A simulation does not learn from the results that it makes up.
    learns: bool,
    cluster: Cluster,
    /// How allocations are getting on.
    supply_notice: Option<String>,
    runs: BTreeMap<RunId, Run>,
    /// The latest time that it has been told.
    now: Time,
    shares: sharing::Shares,
    bookings: BTreeMap<String, Booking>,
    booked_nodes: BTreeSet<NodeIndex>,
    /// When each run may next be reviewed, but for one whose review is under way.
    reviews: BTreeSet<(Time, RunId)>,
    /// Rises when a run or a booking comes or goes.
    load_changes: u64,
    /// The lanes that wait for room on a node which they name.
    sleepers: BTreeMap<NodeIndex, BTreeSet<(RunId, usize)>>,
    /// Runs that have changed since they were last settled.
    touched: BTreeSet<RunId>,
    timers: BTreeSet<(Time, Timer)>,
    /// The source of turns and of attempts' serial numbers.
    counter: u64,
    /// Comes due often while any node has a lease. If it is late, the coordinator itself has stood still.
    pulse: Option<Time>,
    changes: Changes,
    /// The batch that is being gathered, and the last that is on disk.
    batch: Batch,
    stored: Batch,
    deferred: VecDeque<Deferred>,
    /// The last dispatch used up its allowance of starts.
    is_held_back: bool,
    /// Why nothing may start, while the store could not keep the results.
    store_obstacle: Option<String>,
}

impl Scheduler {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            predictor: Predictor::default(),
            learns: true,
            cluster: Cluster::default(),
            supply_notice: None,
            runs: BTreeMap::new(),
            now: Time::EPOCH,
            shares: sharing::Shares::default(),
            bookings: BTreeMap::new(),
            booked_nodes: BTreeSet::new(),
            reviews: BTreeSet::new(),
            load_changes: 0,
            sleepers: BTreeMap::new(),
            touched: BTreeSet::new(),
            timers: BTreeSet::new(),
            counter: 0,
            pulse: None,
            changes: Changes::default(),
            batch: Batch::FIRST,
            stored: Batch::default(),
            deferred: VecDeque::new(),
            is_held_back: false,
            store_obstacle: None,
        }
    }

    pub fn take_changes(&mut self) -> Changes {
        if !self.changes.records.is_empty() {
            self.expect_stored(!self.changes.ended.is_empty());
        }
        self.batch = self.batch.next();
        std::mem::take(&mut self.changes)
    }

    /// When [`Self::on_time`] next has something to do.
    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time).into_iter().chain(self.pulse).min()
    }

    pub fn on_time(&mut self, now: Time) {
        self.now = now;
        self.allow_for_pause(now);
        while let Some((due, timer)) = self.timers.first().copied().filter(|(due, _)| *due <= now) {
            self.timers.remove(&(due, timer));
            match timer {
                Timer::Bookings => self.turn_calendar(now),
                Timer::Trial(run, key) => self.widen_trial(now, run, key),
                Timer::Lease(node) => self.check_lease(now, node),
                Timer::Term(node) => self.end_term(node),
                Timer::Homes(run) => self.review_homes(run),
                Timer::RunTimeout(run) => self.time_out(run),
                Timer::RetryDelay(run, task) => self.end_delay(run, task),
            }
        }
    }

    pub fn predictor(&mut self) -> &mut Predictor {
        &mut self.predictor
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}
