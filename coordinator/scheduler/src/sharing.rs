//! Whose turn it is: the run that has waited longest, with a head start for its priority and for an owner who
//! has used little of late. Head starts are bounded, so every run's turn comes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow::PRIORITIES;

use crate::Scheduler;
use crate::records::RunRecord;
use crate::run::Run;

/// What one step of priority is worth.
const PRIORITY_STEP: Duration = Duration::from_secs(15 * 60);
/// How far an owner who has had everything stands behind one who has had nothing.
const FAIR_SPAN: Duration = Duration::from_secs(3600);
const HALF_LIFE: Duration = Duration::from_secs(3600);
/// Smaller differences do not take a hold away.
const NOTABLE: Duration = Duration::from_secs(5 * 60);

/// When a run was last served, put off by its priority, and a number that breaks ties.
pub type Turn = (Time, u64);

/// A waiting task's claim to a hold.
#[derive(Clone, Debug)]
pub struct Standing {
    pub since: Time,
    owner: String,
    /// Its handicaps, when the claim was made.
    for_priority: Duration,
    for_use: Duration,
}

impl Standing {
    /// Between like runs a hold stays with whoever has it, and they take turns at the next.
    pub fn goes_before(&self, other: &Self) -> bool {
        // One owner's use at two different times is no ground to prefer either.
        let is_one_owner = self.owner == other.owner;
        let handicap = |it: &Self| it.for_priority + if is_one_owner { Duration::ZERO } else { it.for_use };
        handicap(self).abs_diff(handicap(other)) > NOTABLE
            && self.since + handicap(self) < other.since + handicap(other)
    }
}

pub fn priority_handicap(run: &RunRecord) -> Duration {
    PRIORITY_STEP * PRIORITIES.end().abs_diff(run.priority).into()
}

#[derive(Debug, Default)]
pub struct Shares {
    /// By owner, the runs that have tasks to place.
    queues: BTreeMap<String, BTreeSet<(Turn, RunId)>>,
    /// Cpu-seconds, or the memory that goes with them, as of `faded_at`.
    used: HashMap<String, f64>,
    total: f64,
    faded_at: Time,
}

impl Shares {
    /// A negative use takes back what was expected and did not come.
    pub fn charge(&mut self, now: Time, owner: &str, used: f64) {
        if now - self.faded_at > HALF_LIFE / 60 {
            let kept = 0.5_f64.powf((now - self.faded_at).div_duration_f64(HALF_LIFE));
            self.used.retain(|_, used| (*used *= kept, *used > 1e-6).1);
            (self.total, self.faded_at) = (self.used.values().sum(), now);
        }
        let own = self.used.entry(owner.into()).or_default();
        let change = used.max(-*own);
        (*own, self.total) = (*own + change, self.total + change);
    }

    /// The wait for its run's turn counts, or a task would have to outwait the same head start twice.
    pub fn standing(&self, run: &Run, task: TaskId) -> Standing {
        let (own, owner) = (run.task(task), run.record.owner.clone());
        let (for_priority, for_use) = (priority_handicap(&run.record), self.handicap(&owner));
        let since = own.waits_since.unwrap_or(own.ready_at.max(run.turn.0 - for_priority));
        Standing { since, owner, for_priority, for_use }
    }

    fn handicap(&self, owner: &str) -> Duration {
        let share = self.used.get(owner).map_or(0.0, |used| used / self.total);
        FAIR_SPAN.mul_f64(if share.is_finite() { share.clamp(0.0, 1.0) } else { 0.0 })
    }

    pub fn queue(&mut self, run: &RunRecord, turn: Turn) {
        self.queues.entry(run.owner.clone()).or_default().insert((turn, run.id));
    }

    pub fn unqueue(&mut self, run: &RunRecord, turn: Turn) {
        self.queues.get_mut(&run.owner).map(|queue| queue.remove(&(turn, run.id)));
    }

    pub fn next(&mut self) -> Option<RunId> {
        self.queues.retain(|_, queue| !queue.is_empty());
        let heads = self.queues.iter().filter_map(|(owner, queue)| Some((queue.first()?.0, owner)));
        let owner =
            heads.min_by_key(|((since, number), owner)| (*since + self.handicap(owner), *number))?.1.clone();
        Some(self.queues.get_mut(&owner)?.pop_first()?.1)
    }
}

impl Scheduler {
    /// Has each of an owner's runs of one name wait for an earlier one, where either asked not to overlap.
    pub(crate) fn line_up_namesakes(&mut self, owner: &str, name: &str) {
        let mut namesakes: Vec<_> = self
            .runs
            .values_mut()
            .filter(|run| run.record.name == name && run.record.owner == owner)
            .collect();
        namesakes.sort_by_key(|run| (run.record.queued_at, run.record.id));
        let (mut last, mut last_alone) = (None, None);
        for run in namesakes {
            let behind = if run.record.no_overlap { last } else { last_alone };
            if std::mem::replace(&mut run.behind, behind) != behind {
                self.touched.insert(run.record.id);
            }
            last = Some(run.record.id);
            last_alone = last.filter(|_| run.record.no_overlap).or(last_alone);
        }
    }
}
