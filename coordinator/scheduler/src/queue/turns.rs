//! Whose turn it is: the run that was served longest ago, corrected by handicaps for its priority and for its owner's
//! recent use. The handicaps are bounded, so every run's turn comes.
//!
//! Runs that have found no room for tasks of about the same size form a group, and only the first few of each group
//! stay in line. If those find no room, the rest would not either. So an event costs the same however many runs wait.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_common::workflow::PRIORITIES;

use super::fair_share::FairShare;
use super::{ReadyQueue, RunQueue};
use crate::cluster::NodeIndex;
use crate::constraint::{Affinity, Constraint};
use crate::priority::{Contender, Seniority};
use crate::records::RunRecord;

/// One step of priority is worth this much waiting.
const PRIORITY_STEP: Duration = Duration::from_secs(15 * 60);
/// This many runs of each group stay in line.
const IN_LINE_PER_GROUP: usize = 8;

pub(super) fn priority_handicap(run: &RunRecord) -> Duration {
    PRIORITY_STEP * PRIORITIES.end().abs_diff(run.priority).into()
}

/// Describes the room that a run has not found. Runs of one owner with equal shortages form a group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shortage {
    /// For each choice of nodes and each count of cpus: the least memory that a task needs, rounded down.
    needs: BTreeMap<(Constraint, Affinity, Option<NodeIndex>, Cpus), Bytes>,
    booking: Option<String>,
}

impl Shortage {
    pub fn new(run: &RunRecord) -> Self {
        Self { needs: BTreeMap::new(), booking: run.booking.clone() }
    }

    /// Adds the smallest of a queue's tasks that need these cpus and have found no room. `pinned` is the node that
    /// their stage has for them.
    pub fn add(&mut self, queue: &ReadyQueue, pinned: Option<NodeIndex>, cpus: Cpus, memory: Bytes) {
        // Only the three highest bits are kept, so sizes that are within about a fifth count as equal.
        let dropped_bits = memory.0.max(1).ilog2().saturating_sub(2);
        let rounded = Bytes(memory.0 >> dropped_bits << dropped_bits);
        self.needs.insert((queue.constraint.clone(), queue.affinity.clone(), pinned, cpus), rounded);
    }
}

/// A run's place in line. The least value goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// When the run was last served, put off by the handicap for its priority.
    since: Time,
    tie_breaker: u64,
    run: RunId,
}

#[derive(Debug)]
struct LiveRun {
    owner: String,
    place: Place,
    shortage: Option<Shortage>,
}

#[derive(Debug, Default)]
struct OwnersRuns {
    /// The runs that placement has yet to look at.
    line: BTreeSet<Place>,
    groups: HashMap<Shortage, BTreeSet<Place>>,
}

#[derive(Debug, Default)]
pub struct Turns {
    pub fair_share: FairShare,
    live: HashMap<RunId, LiveRun>,
    by_owner: BTreeMap<String, OwnersRuns>,
    /// The runs that could start nothing, and that go back in line when room comes free on any node.
    passed: BTreeSet<RunId>,
    last_tie_breaker: u64,
}

impl Turns {
    /// Gives a run that has arrived, or has just started a task, the last place. It is not in line yet.
    pub(super) fn send_to_back(&mut self, now: Time, run: &RunRecord) {
        self.leave(run.id);
        self.last_tie_breaker += 1;
        let since = now.max(run.queued_at) + priority_handicap(run);
        let place = Place { since, tie_breaker: self.last_tie_breaker, run: run.id };
        let new_run = || LiveRun { owner: run.owner.clone(), place, shortage: None };
        self.live.entry(run.id).or_insert_with(new_run).place = place;
    }

    pub(super) fn remove(&mut self, id: RunId) {
        self.leave(id);
        self.live.remove(&id);
    }

    /// Puts a run in line at its place.
    pub(super) fn enter(&mut self, id: RunId) {
        if let Some(live) = self.live.get(&id) {
            runs_of(&mut self.by_owner, &live.owner).line.insert(live.place);
        }
    }

    /// Takes a run out of the line and out of its group.
    pub(super) fn leave(&mut self, id: RunId) {
        self.set_shortage(id, None);
        self.passed.remove(&id);
        if let Some(live) = self.live.get(&id) {
            runs_of(&mut self.by_owner, &live.owner).line.remove(&live.place);
        }
    }

    /// Takes the run whose turn it is out of the line.
    pub fn next_run(&mut self) -> Option<RunId> {
        self.by_owner.retain(|_, runs| !runs.line.is_empty() || !runs.groups.is_empty());
        let firsts = self.by_owner.iter_mut().filter_map(|(owner, runs)| {
            let first = *runs.line.first()?;
            Some(((first.since + self.fair_share.handicap(owner), first.tie_breaker), runs))
        });
        let (_, runs) = firsts.min_by_key(|(order, _)| *order)?;
        runs.line.pop_first().map(|place| place.run)
    }

    /// Moves a run to the group for a shortage, or out of any group.
    pub(super) fn set_shortage(&mut self, id: RunId, shortage: Option<Shortage>) {
        let Some(live) = self.live.get_mut(&id).filter(|live| live.shortage != shortage) else {
            return;
        };
        let runs = runs_of(&mut self.by_owner, &live.owner);
        if let Some(old) = live.shortage.take()
            && let Some(group) = runs.groups.get_mut(&old)
        {
            let was_in_front = is_in_front(group, live.place);
            group.remove(&live.place);
            if was_in_front && let Some(moved_up) = group.iter().nth(IN_LINE_PER_GROUP - 1) {
                runs.line.insert(*moved_up);
            }
            if group.is_empty() {
                runs.groups.remove(&old);
            }
        }
        if let Some(new) = &shortage {
            runs.groups.entry(new.clone()).or_default().insert(live.place);
        }
        live.shortage = shortage;
    }

    /// Whether enough earlier runs wait for the same room that this one can stay out of the line.
    pub(super) fn is_behind_others(&self, id: RunId) -> bool {
        let Some(LiveRun { owner, place, shortage: Some(shortage) }) = self.live.get(&id) else {
            return false;
        };
        let group = self.by_owner.get(owner).and_then(|runs| runs.groups.get(shortage));
        group.is_some_and(|group| !is_in_front(group, *place))
    }

    /// Keeps a run out of the line until [`Self::take_passed`].
    pub(super) fn pass(&mut self, id: RunId) {
        self.passed.insert(id);
    }

    pub(super) fn take_passed(&mut self) -> BTreeSet<RunId> {
        std::mem::take(&mut self.passed)
    }

    /// Returns how a task stands against others that want the same room held.
    pub fn contender(&self, run: &RunRecord, queue: &RunQueue, task: TaskId) -> Contender {
        let (entry, priority_handicap) = (queue.entry(task), priority_handicap(run));
        // The wait counts from when the run was last served. Otherwise the handicap that delayed the run's turn would
        // delay the task's hold a second time.
        let last_served =
            self.live.get(&run.id).map_or(Time::EPOCH, |live| live.place.since - priority_handicap);
        let seniority = Seniority {
            waiting_since: entry.waiting_since.unwrap_or(entry.ready_at.max(last_served)),
            owner: run.owner.clone(),
            priority_handicap,
            usage_handicap: self.fair_share.handicap(&run.owner),
        };
        Contender { run: run.id, priority: entry.priority, seniority }
    }
}

fn runs_of<'a>(by_owner: &'a mut BTreeMap<String, OwnersRuns>, owner: &str) -> &'a mut OwnersRuns {
    by_owner.entry(owner.into()).or_default()
}

fn is_in_front(group: &BTreeSet<Place>, place: Place) -> bool {
    group.iter().nth(IN_LINE_PER_GROUP - 1).is_none_or(|last_in_front| place <= *last_in_front)
}
