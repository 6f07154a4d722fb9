//! How attempts and scratches enter the ledger, and leave it.

use std::mem;
use std::time::Duration;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{Cap, LEARNED_FLOOR, Launch};
use highwater_common::units::Bytes;

use super::entry::{Entry, Grant, GroupId, Guard, Holder, Pressure, StepId};
use super::lending::{Caps, Ledger, Scope};
use super::margins::part;
use super::progress::Progress;

/// An attempt with a forecast starts with at least this much, which is enough to load a program.
const LEAST_FIRST_STEP: Bytes = Bytes::mib(4);

impl Ledger {
    /// Enters all the steps of an attempt, and its run's scratch if that is new. Returns false, and enters nothing,
    /// if there is no room. The caller applies the steps' first limits.
    ///
    /// There is no room while an attempt waits for the same memory, so call [`Self::settle`] first.
    pub fn admit(&mut self, launch: &Launch, now: Duration, caps: &mut impl Caps) -> bool {
        self.now = now;
        let group = GroupId::of(launch);
        if self.blocked.iter().any(|scope| scope.includes(group)) {
            return false;
        }
        self.lend_for_cache(caps);
        // The coordinator has judged that the forecasts fit together. The next `settle` chooses a finisher again.
        self.finisher = None;
        let earlier_cap = self.group_cap(group);
        // A group's cap never falls under attempts that are running.
        let group_cap = launch.group.cap.or(group.shared.then_some(launch.reservation)).max(earlier_cap);
        self.set_group_cap(group, group_cap);

        let (first, scratch) = (self.entries.len(), Holder::Scratch(launch.attempt.run));
        // A scratch outlasts a stage, so it moves to the group of the latest stage.
        let moved = self
            .index(scratch)
            .map(|index| (index, mem::replace(&mut self.entries[index].group, group.for_scratch())));
        let new_scratch = launch.scratch.filter(|_| moved.is_none());
        self.entries.extend(new_scratch.map(|size| Entry::fixed(scratch, group.for_scratch(), size)));
        self.enter_steps(launch, group, group_cap.unwrap_or(Bytes::MAX));

        let fits = (first..self.entries.len())
            .all(|index| self.give_first_cap(index, group_cap == earlier_cap, caps));
        if !fits {
            self.entries.truncate(first);
            self.set_group_cap(group, earlier_cap);
        } else if self.can_pause {
            self.attempts.insert(launch.attempt, Progress::new(launch, now));
            self.note_start(launch.attempt, now);
        }
        if let Some((index, earlier)) = moved {
            if fits {
                self.forget_if_empty(earlier);
            } else {
                self.entries[index].group = earlier;
            }
        }
        fits
    }

    /// Call it if an attempt's program starts later than its admission. Its work is counted from then.
    pub fn note_start(&mut self, attempt: AttemptId, now: Duration) {
        let Some(progress) = self.attempts.get_mut(&attempt) else { return };
        progress.started = now;
        if let Some(step) = progress.step_length()
            && let Some(index) = self.index(attempt.into())
            && self.entries[index].likely_peak.is_some()
        {
            let entry = &mut self.entries[index];
            entry.grant = Some(Grant { size: entry.committed, until: now.saturating_add(step) });
            self.note_change(attempt);
        }
    }

    /// Removes an attempt. Its memory is lent to the others at their next samples, unless a start takes it first.
    pub fn release(&mut self, attempt: AttemptId) {
        self.remove(|holder| holder.attempt() == Some(attempt));
        if self.attempts.remove(&attempt).is_some_and(|progress| progress.gives_way) {
            self.relieved_at = self.now;
        }
    }

    pub fn release_scratch(&mut self, run: RunId) {
        self.remove(|holder| holder == Holder::Scratch(run));
    }

    /// Call it for a step that has ended before the rest of its `pipe`. The step keeps its reservation, but borrows
    /// no more.
    pub fn retire(&mut self, step: StepId) {
        if let Some(index) = self.index(step.into()) {
            let entry = &mut self.entries[index];
            entry.used = Bytes::ZERO;
            entry.ceiling = entry.committed;
            entry.guarantee = entry.committed;
            entry.guard = Guard::Off;
            entry.growing_for = 0;
            entry.pressure = Pressure::default();
        }
    }

    /// Lends to the steps that lack page cache before a start takes the memory. Such a step is never killed, so it
    /// would crawl for as long as starts took everything that came free.
    fn lend_for_cache(&mut self, caps: &mut impl Caps) {
        for index in 0..self.entries.len() {
            let entry = &self.entries[index];
            if entry.lacks_cache() || entry.size_for_streaming(entry.committed).is_some() {
                self.observe(entry.holder, entry.used, caps);
            }
        }
    }

    fn enter_steps(&mut self, launch: &Launch, group: GroupId, bound: Bytes) {
        let alone = launch.pipe.is_empty().then_some((launch.reservation, launch.cap));
        let steps = launch.pipe.iter().map(|step| (step.reservation, step.cap));
        for (position, (reservation, cap)) in alone.into_iter().chain(steps).enumerate() {
            let (committed, ceiling) = match cap {
                Cap::Fixed => (reservation, reservation),
                Cap::Learned { max } => {
                    let ceiling = max.unwrap_or(Bytes::MAX).min(bound).max(reservation);
                    (reservation.max(LEARNED_FLOOR.min(ceiling).min(self.capacity)), ceiling)
                }
                Cap::Shared { max } => (max.unwrap_or(bound).min(bound), max.unwrap_or(bound).min(bound)),
            };
            let learned = matches!(cap, Cap::Learned { .. });
            // The reservation of a `pipe` already includes its steps' floors.
            let reservation = if learned && alone.is_none() { committed } else { reservation };
            let holder = StepId { attempt: launch.attempt, position }.into();
            let guard = if learned && self.can_pause && !group.shared { Guard::On } else { Guard::Off };
            let fixed = Entry::fixed(holder, group, reservation);
            let mut entry = Entry { committed, guarantee: committed, ceiling, learned, guard, ..fixed };
            if let Some(first_step) = launch.filling.forecast.first()
                && guard == Guard::On
                && alone.is_some()
            {
                entry.likely_peak = Some(committed);
                entry.typical_peak = launch.filling.forecast.iter().copied().max().unwrap_or_default();
                entry.guarantee = LEAST_FIRST_STEP.max(*first_step).min(committed);
                entry.commit(entry.guarantee);
            }
            self.entries.push(entry);
        }
    }

    /// Returns false if there is no room. `is_counted` is true if the group's cap did not have to rise for this
    /// entry.
    fn give_first_cap(&mut self, index: usize, is_counted: bool, caps: &mut impl Caps) -> bool {
        let Entry { group, committed, .. } = self.entries[index];
        if group.shared {
            self.entries[index].cap = committed;
            return self.make_room(Scope::Node, None, Bytes::ZERO, Bytes::ZERO, caps) || is_counted;
        }
        // Half a share is enough, so that in a steady flood each start takes what the last end left.
        let fair = self.fair_cap(index);
        let enough = committed + part(fair - committed, 2);
        // The first step of a forecast is about to be used in full, so it needs its guard band on top.
        let entry = &self.entries[index];
        let least = if entry.likely_peak.is_some() { entry.with_margin(committed) } else { committed };
        let least = least.min(entry.ceiling);
        let cap = self.obtain(index, least, enough, caps).min(fair.max(least));
        let entry = &mut self.entries[index];
        entry.cap = cap;
        entry.pause_at = entry.limits_at(cap, self.capacity).pause_at;
        entry.commit(least.min(cap).max(committed));
        cap >= committed
    }

    fn remove(&mut self, leaves: impl Fn(Holder) -> bool) {
        while let Some(index) = self.entries.iter().position(|entry| leaves(entry.holder)) {
            let group = self.entries.swap_remove(index).group;
            self.forget_if_empty(group);
        }
    }

    fn forget_if_empty(&mut self, group: GroupId) {
        if !self.entries.iter().any(|entry| entry.group == group) {
            self.set_group_cap(group, None);
        }
    }
}
