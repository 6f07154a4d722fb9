//! Cold starts. While nothing is known of a kind's memory, only a few of its tasks run, whichever runs they are in.
//! Those have room to grow, and the rest are then sized by what they showed. Tasks with a request never wait, but
//! only as few of them may run on a borrowed size.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::history::Kind;
use highwater_common::ids::RunId;
use highwater_common::units::{Bytes, Time};

use super::guessed_sizes::GuessedSizes;
use crate::constraint::Constraint;
use crate::priority::Priority;
use crate::timers::Timers;

/// This many tasks go first, if that is no more than half of those that could run at once.
const FIRST_WIDTH: u64 = 4;
/// More tasks are let go when the first have run for this long. Each further wait is twice as long.
const FIRST_WAIT: Duration = Duration::from_secs(5);
/// After each wait, so many times as many tasks may run.
const WIDENING: u64 = 4;
/// The first tasks are steady if their use has grown by less than this factor over a whole wait, and since.
const STEADY_GROWTH: f64 = 1.1;

/// No id is used twice, so the id of a cold start that has ended is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColdStartId(u64);

/// A task that waits for the first tasks of its kind. The least value is let go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    /// When its run was queued, put off by the handicap for the run's priority.
    pub queued_at: Time,
    pub run: RunId,
    pub priority: Priority,
}

/// What the end of an attempt shows, short of giving its kind an estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lesson {
    /// It was declined, lost or cancelled, which says nothing about the kind.
    Interrupted,
    /// It was ended for lack of memory, so its peak is at most a lower bound.
    OutOfMemory,
    /// It failed, or succeeded with nothing measured. The next tasks may do the same.
    NothingLearned,
}

impl Lesson {
    pub fn of(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Lost | Outcome::Cancelled => Self::Interrupted,
            Outcome::OutOfMemory | Outcome::GaveWay => Self::OutOfMemory,
            Outcome::Succeeded | Outcome::Failed | Outcome::TimedOut => Self::NothingLearned,
        }
    }
}

#[derive(Debug)]
struct ColdStart {
    kind: Kind,
    constraint: Constraint,
    /// How many tasks may run at once.
    width: u64,
    running: u64,
    waiting: BTreeSet<Waiter>,
    /// The most memory that any of its tasks has been seen to use.
    most_seen: Bytes,
    /// What `most_seen` was at the end of the last wait, and of the wait before that.
    seen_earlier: [Bytes; 2],
    /// After an OOM kill the predictor has an estimate, but one that rests only on that lower bound.
    has_oom_kill: bool,
    wait: Duration,
    widens_at: Time,
}

impl ColdStart {
    fn is_steady(&self) -> bool {
        self.most_seen < self.seen_earlier[1].times(STEADY_GROWTH)
    }
}

#[derive(Debug, Default)]
pub struct ColdStarts {
    pub guessed_sizes: GuessedSizes,
    /// Tasks with different constraints have separate cold starts, so none waits for nodes that it cannot use.
    ids: HashMap<Kind, BTreeMap<Constraint, ColdStartId>>,
    all: BTreeMap<ColdStartId, ColdStart>,
    last_id: u64,
    timers: Timers<ColdStartId>,
    /// The cold starts that may have room for tasks that wait.
    with_room: BTreeSet<ColdStartId>,
    /// Tasks that have been let go, whatever the room.
    released: Vec<Waiter>,
}

impl ColdStarts {
    pub fn find(&self, kind: &Kind, constraint: &Constraint) -> Option<ColdStartId> {
        self.ids.get(kind)?.get(constraint).copied()
    }

    /// `slots` is the number of such tasks that could run at once.
    pub fn begin(&mut self, now: Time, kind: &Kind, constraint: &Constraint, slots: u64) -> ColdStartId {
        self.last_id += 1;
        let id = ColdStartId(self.last_id);
        self.ids.entry(kind.clone()).or_default().insert(constraint.clone(), id);
        let cold_start = ColdStart {
            kind: kind.clone(),
            constraint: constraint.clone(),
            width: (slots / 2).clamp(1, FIRST_WIDTH),
            running: 0,
            waiting: BTreeSet::new(),
            most_seen: Bytes::ZERO,
            seen_earlier: [Bytes::ZERO; 2],
            has_oom_kill: false,
            wait: FIRST_WAIT,
            widens_at: now + FIRST_WAIT,
        };
        self.timers.set(cold_start.widens_at, id);
        self.all.insert(id, cold_start);
        id
    }

    pub fn is_full(&self, id: ColdStartId) -> bool {
        self.all.get(&id).is_some_and(|cold_start| cold_start.running >= cold_start.width)
    }

    pub fn most_seen(&self, id: ColdStartId) -> Bytes {
        self.all.get(&id).map_or(Bytes::ZERO, |cold_start| cold_start.most_seen)
    }

    pub fn is_steady(&self, id: ColdStartId) -> bool {
        self.all.get(&id).is_some_and(ColdStart::is_steady)
    }

    pub fn add_waiter(&mut self, id: ColdStartId, waiter: Waiter) {
        if let Some(cold_start) = self.all.get_mut(&id) {
            cold_start.waiting.insert(waiter);
        }
    }

    pub fn on_started(&mut self, id: ColdStartId) {
        if let Some(cold_start) = self.all.get_mut(&id) {
            cold_start.running += 1;
        }
    }

    pub fn on_memory_seen(&mut self, id: ColdStartId, used: Bytes) {
        if let Some(cold_start) = self.all.get_mut(&id) {
            cold_start.most_seen = cold_start.most_seen.max(used);
        }
    }

    pub fn on_ended(&mut self, id: ColdStartId, lesson: Lesson) {
        let Some(cold_start) = self.all.get_mut(&id) else { return };
        cold_start.running -= 1;
        match lesson {
            Lesson::Interrupted => {}
            Lesson::OutOfMemory => cold_start.has_oom_kill = true,
            Lesson::NothingLearned => cold_start.width = cold_start.width.saturating_mul(2),
        }
        self.with_room.insert(id);
    }

    /// Whether anything waits to hear that the kind has an estimate.
    pub fn has_any_of(&self, kind: &Kind) -> bool {
        self.ids.contains_key(kind) || self.guessed_sizes.has_any_of(kind)
    }

    /// Ends the cold starts of a kind that now has an estimate, which lets all of their tasks go.
    pub fn on_learned(&mut self, kind: &Kind) {
        self.guessed_sizes.outdate(kind);
        for id in self.ids.remove(kind).unwrap_or_default().into_values() {
            self.end(id);
        }
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.next_due()
    }

    /// Lets more tasks go wherever the first are taking long.
    pub fn on_time(&mut self, now: Time, mut has_estimate: impl FnMut(&Kind) -> bool) {
        while let Some(id) = self.timers.pop_due(now) {
            let Some(cold_start) = self.all.get_mut(&id) else { continue };
            let is_unused = cold_start.running == 0 && cold_start.waiting.is_empty();
            // Tasks become smaller if more of them may borrow a size, or if the first ones are steady.
            self.guessed_sizes.outdate(&cold_start.kind);
            cold_start.seen_earlier = [cold_start.most_seen, cold_start.seen_earlier[0]];
            // An import of history may have given the kind an estimate.
            if is_unused || (!cold_start.has_oom_kill && has_estimate(&cold_start.kind)) {
                self.end(id);
                continue;
            }
            if cold_start.running > 0 {
                cold_start.width = cold_start.width.saturating_mul(WIDENING);
                cold_start.wait = cold_start.wait.saturating_mul(2);
                self.with_room.insert(id);
            } else {
                // The tasks that were let go seem unable to start, so all the others get a chance.
                self.released.extend(std::mem::take(&mut cold_start.waiting));
            }
            cold_start.widens_at = now + cold_start.wait;
            self.timers.set(cold_start.widens_at, id);
        }
    }

    /// Returns the tasks that may now be placed. Waiters for which `still_waits` is false are dropped.
    pub fn take_released(&mut self, still_waits: impl Fn(&Waiter) -> bool) -> Vec<Waiter> {
        let mut released = std::mem::take(&mut self.released);
        released.retain(&still_waits);
        for id in std::mem::take(&mut self.with_room) {
            let Some(cold_start) = self.all.get_mut(&id) else { continue };
            let room = usize::try_from(cold_start.width.saturating_sub(cold_start.running));
            let in_order = std::iter::from_fn(|| cold_start.waiting.pop_first());
            released.extend(in_order.filter(&still_waits).take(room.unwrap_or(usize::MAX)));
        }
        released
    }

    fn end(&mut self, id: ColdStartId) {
        let Some(cold_start) = self.all.remove(&id) else { return };
        if let Some(of_kind) = self.ids.get_mut(&cold_start.kind) {
            of_kind.remove(&cold_start.constraint);
            if of_kind.is_empty() {
                self.ids.remove(&cold_start.kind);
            }
        }
        self.timers.cancel(cold_start.widens_at, id);
        self.released.extend(cold_start.waiting);
    }
}
