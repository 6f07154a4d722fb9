//! A ready task, with all that the filters need to know about it.

use std::sync::Arc;
use std::time::Duration;

use highwater_common::ids::{NodeName, TaskId};
use highwater_common::units::{Bytes, Time, duration};

use crate::amount::Amount;
use crate::cluster::{Cluster, Node, NodeIndex};
use crate::constraint::Affinity;
use crate::kinds::{Need, UNKNOWN_DURATION};
use crate::priority::Contender;
use crate::queue::{Inputs, RunQueue, Turns, UNLIMITED_STAY};
use crate::run::Run;
use crate::timeline::{Claim, Timeline};

/// A task of unknown duration may start this long before a booking that needs its room.
const UNKNOWN_STAY: Duration = Duration::from_secs(3600);

/// All that placing a task of one run depends on. Nothing can be changed through it.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub now: Time,
    pub cluster: &'a Cluster,
    pub run: &'a Run,
    pub queue: &'a RunQueue,
    pub turns: &'a Turns,
    /// In a dry run every estimate holds, so no margins are needed.
    pub is_dry_run: bool,
}

pub struct Candidate {
    pub contender: Contender,
    /// This includes the run's scratch, if the task creates that.
    pub need: Need,
    pub creates_scratch: bool,
    /// `None` if it has nothing to fetch on any node.
    pub inputs: Option<Arc<Inputs>>,
    /// The only node that it may use, because its stage has a place for it there, or its inputs are there.
    pub pinned: Option<NodeIndex>,
    /// Whether `need` is that of its whole `full-parallel` stage on the pinned node.
    pub brings_stage: bool,
    /// A task that follows a plan ignores the holds of its own run, since the plan has already allowed for those tasks.
    pub ignores_own_holds: bool,
    pub(super) booking: Option<String>,
    /// Set if it cannot be evicted, because it may not be started twice. It stays this long at most.
    pub(super) longest_stay: Option<Duration>,
    /// Bookings count it as staying this long if its duration is unknown.
    pub(super) unknown_stay: Duration,
    /// Bookings and allocations count it as staying this many times its expected duration.
    margin: f64,
    /// The nodes on which it has failed, as long as there is another node for it.
    pub(super) avoided: Vec<NodeName>,
    pub(super) time_to_move: Option<Duration>,
    /// The node that has the files which it shares with other tasks.
    pub(super) home: Option<NodeName>,
    /// The size of the run's scratch.
    pub(super) scratch_size: Bytes,
    /// The standard deviations by which forecasts must stay below a capacity.
    caution: f64,
}

impl Candidate {
    pub fn new(situation: Situation, task: TaskId, mut need: Need) -> Self {
        let Situation { run, queue, turns, is_dry_run, .. } = situation;
        need.amount.memory += queue.new_scratch(run, task);
        let timeout = run.workflow.task(task).timeout().unwrap_or(Duration::MAX);
        Self {
            contender: turns.contender(run.record(), queue, task),
            creates_scratch: queue.creates_scratch(task),
            inputs: queue.fetching.inputs(run, task, situation.cluster),
            pinned: None,
            brings_stage: false,
            ignores_own_holds: false,
            booking: run.record().booking.clone(),
            longest_stay: situation.longest_stay(task),
            unknown_stay: if is_dry_run { UNKNOWN_DURATION } else { UNKNOWN_STAY.min(timeout) },
            margin: if is_dry_run { 1.0 } else { 1.0 + need.doubt },
            avoided: situation.nodes_to_avoid(task, &need),
            time_to_move: run.time_to_move(task),
            home: if let Affinity::At(home) = &queue.queue_of(task).affinity {
                Some(home.clone())
            } else {
                None
            },
            scratch_size: run.scratch_size,
            caution: situation.cluster.caution(),
            need,
        }
    }

    pub fn task(&self) -> TaskId {
        self.contender.task()
    }

    /// Whether the task can start now beside the forecasts of a timeline, where it takes `amount` and `duration`.
    pub(super) fn fits_over_time(
        &self,
        now: Time,
        timeline: &Timeline,
        amount: Amount,
        duration: Option<Duration>,
    ) -> bool {
        // A scratch, and the claim of a whole stage, outlast the task.
        let duration = duration.filter(|_| !self.creates_scratch && !self.brings_stage);
        let claim = Claim {
            doubt: duration.map(|_| self.need.doubt),
            following: self.need.forecast.map(Into::into),
            ..Claim::new(amount, now, duration.unwrap_or(UNKNOWN_DURATION))
        };
        timeline.fits_over_time(&claim, self.caution)
    }

    /// Returns how long it should stay on a node, with a margin for how its duration varies.
    pub(super) fn likely_stay(&self, node: &Node) -> Option<Duration> {
        Some(duration::from_seconds(self.need.duration?.as_secs_f64() * node.pace * self.margin))
    }

    /// Returns how much likelier it is to be lost on this node than on a sound one, in coarse steps.
    pub(super) fn exposure(&self, now: Time, node: &Node) -> u32 {
        node.record.health.risk.exposure(now, self.need.duration.unwrap_or_default())
    }
}

impl Situation<'_> {
    /// Whether the run's `--memory` and `--cpus` leave room for the task.
    pub fn fits_in_bounds(&self, candidate: &Candidate) -> bool {
        let (bounds, amount) = (self.queue.bounds(), candidate.need.amount.without_resources());
        amount.fits_in(bounds.free())
            || (self.cluster.may_overbook_bounds()
                && candidate.fits_over_time(self.now, bounds, amount, candidate.need.duration))
    }

    pub(super) fn longest_stay(&self, task: TaskId) -> Option<Duration> {
        let task = self.run.workflow.task(task);
        let cannot_be_evicted = !self.is_dry_run && !task.rerun();
        cannot_be_evicted.then(|| task.timeout().unwrap_or(UNLIMITED_STAY).saturating_add(task.grace()))
    }

    fn nodes_to_avoid(&self, task: TaskId, need: &Need) -> Vec<NodeName> {
        let failed_on = &self.run.task(task).record.setbacks().failed_on;
        let mut avoided: Vec<NodeName> = failed_on.iter().map(|(name, _)| name.clone()).collect();
        let leaves_another = |avoided: &[NodeName]| {
            self.queue.queue_of(task).eligible.nodes.iter().any(|index| {
                let node = &self.cluster[*index];
                !avoided.contains(node.name())
                    && need.amount.fits_in(&self.queue.most_of(self.run, *index, self.cluster))
                    && node.outlasts(self.now, need.duration)
            })
        };
        // Once it has failed everywhere, it goes back to the node on which it failed longest ago.
        while !avoided.is_empty() && !leaves_another(&avoided) {
            avoided.pop();
        }
        avoided
    }
}
