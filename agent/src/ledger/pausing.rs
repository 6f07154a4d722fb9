//! Decides which attempts are paused, and in which order they go on.

use std::cmp::Reverse;
use std::time::Duration;

use highwater_common::ids::AttemptId;
use highwater_common::link::Pause;
use highwater_common::units::Bytes;

use super::entry::{Entry, Grant, Guard, StepId};
use super::finisher::Finisher;
use super::lending::{Caps, GRANT_LASTS, Ledger, Scope};
use super::progress::{Decision, Pauses, WhyGiveWay};

impl Ledger {
    /// Gives free memory to the attempts that wait for it, and says what is to happen to them. Call it after uses
    /// have been observed, after an attempt has been released, and at [`Self::next_settle`].
    ///
    /// An attempt whose step entered its guard band, and that gets more memory at once, is not paused.
    pub fn settle(&mut self, now: Duration, caps: &mut impl Caps) -> Vec<Decision> {
        self.now = now;
        self.next_settle = None;
        self.keeps_no_room &= self.is_unsettled;
        self.finisher = self.choose_finisher();
        self.lend_to_finisher(caps);
        let mut decisions = Vec::new();
        if !self.is_unsettled {
            return decisions;
        }
        let mut first_in_line: Vec<(Scope, usize)> = Vec::new();
        for index in self.waiting_in_order() {
            let entry = &self.entries[index];
            let is_behind = first_in_line.iter().any(|(scope, _)| scope.includes(entry.group));
            // Neither of these takes memory that a step ahead of it could have had.
            let may_pass = entry.cap_to_go_on(self.capacity) <= entry.committed
                || self.finisher.is_some_and(|it| it.holder == entry.holder);
            if (may_pass || !is_behind)
                && let Err(scope) = self.give_room(index, caps)
                && !is_behind
            {
                first_in_line.push((scope, index));
            }
        }
        for (scope, index) in &first_in_line {
            if self.entries[*index].is_waiting() {
                decisions.extend(self.relieve(*scope, *index, caps));
            }
        }
        first_in_line
            .retain(|(scope, _)| self.entries.iter().any(|it| it.is_waiting() && scope.includes(it.group)));
        self.blocked = first_in_line.into_iter().map(|(scope, _)| scope).collect();
        self.start_and_end_pauses(&mut decisions);
        decisions
    }

    /// Returns the time at which an attempt will have to give way, if nothing else happens before then.
    pub fn next_settle(&self) -> Option<Duration> {
        self.next_settle
    }

    /// Returns true if the attempt is paused.
    pub fn is_paused(&self, attempt: AttemptId) -> bool {
        self.attempts.get(&attempt).is_some_and(|progress| progress.paused_since.is_some())
    }

    /// Returns when the latest of the present pauses began.
    pub fn latest_pause(&self) -> Option<Duration> {
        let attempts = self.attempts.values().take_while(|_| self.is_unsettled);
        attempts.filter_map(|progress| progress.paused_since).max()
    }

    pub fn pauses_of(&self, attempt: AttemptId, now: Duration) -> Pauses {
        let Some(progress) = self.attempts.get(&attempt) else { return Pauses::default() };
        let present = progress.paused_since.map(|since| {
            let waiting = self.steps_of(attempt).filter(|entry| entry.is_waiting());
            let wants = waiting.map(|entry| entry.cap_to_go_on(self.capacity) - entry.committed).sum();
            Pause { lasted: now.saturating_sub(since), wants }
        });
        let total = progress.paused_for + present.map_or(Duration::ZERO, |pause| pause.lasted);
        Pauses { count: progress.pauses, total, present }
    }

    /// Returns a reason if the attempt runs without a guard band for the sake of other attempts. If the kernel kills
    /// it in that state, it has given way.
    pub fn gives_way_if_killed(&self, attempt: AttemptId) -> Option<WhyGiveWay> {
        self.attempts.get(&attempt)?.gives_way_if_killed
    }

    /// Returns the waiting steps that may still be growing, because they have not been seen to have stopped.
    pub fn stopping(&self) -> Vec<StepId> {
        let stopping = self.entries.iter().filter(|entry| entry.guard == Guard::Waiting);
        stopping.filter_map(|entry| entry.holder.step()).collect()
    }

    /// Call it when all the processes of a waiting step have stopped. Its guard band can then go to others.
    pub fn note_still(&mut self, step: StepId) {
        if let Some(index) = self.index(step.into())
            && self.entries[index].guard == Guard::Waiting
        {
            self.entries[index].guard = Guard::Still;
            self.follow_use(index);
        }
    }

    /// Call it when an attempt is being stopped, or has no process left. If it is paused it goes on at the next
    /// [`Self::settle`], and it is never paused again.
    pub fn note_ending(&mut self, attempt: AttemptId, caps: &mut impl Caps) {
        let Some(progress) = self.attempts.get_mut(&attempt).filter(|it| !it.is_ending) else { return };
        progress.is_ending = true;
        for index in self.indices_of(attempt) {
            let was_waiting = self.entries[index].is_waiting();
            self.entries[index].guard = Guard::Off;
            if was_waiting {
                // The step may need a little memory to end in good order.
                self.take_what_is_free(index, self.entries[index].cap_to_go_on(self.capacity), caps);
            }
            self.raise(index, self.entries[index].cap, caps);
        }
    }

    /// Keeps a step's guard band in step with its speed, and notes whether the step has entered the band.
    pub(super) fn check_band(&mut self, index: usize, caps: &mut impl Caps) {
        let entry = &mut self.entries[index];
        if entry.guard == Guard::Lifted && entry.with_margin(entry.held()) <= entry.cap {
            entry.guard = Guard::On;
            if let Some(progress) = entry.holder.attempt().and_then(|it| self.attempts.get_mut(&it)) {
                progress.gives_way_if_killed = None;
            }
        }
        if entry.guard != Guard::On {
            return;
        }
        self.raise(index, self.entries[index].cap, caps);
        let entry = &mut self.entries[index];
        if entry.pause_at.is_some_and(|level| entry.held() >= level) {
            entry.guard = Guard::Waiting;
            self.is_unsettled = true;
        }
    }

    pub(super) fn steps_of(&self, attempt: AttemptId) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.holder.attempt() == Some(attempt))
    }

    pub(super) fn indices_of(&self, attempt: AttemptId) -> Vec<usize> {
        (0..self.entries.len())
            .filter(|index| self.entries[*index].holder.attempt() == Some(attempt))
            .collect()
    }

    /// Raises a step's cap as near to `wanted` as uncommitted memory allows, and commits all of it.
    pub(super) fn take_what_is_free(&mut self, index: usize, wanted: Bytes, caps: &mut impl Caps) {
        let cap = self.obtain(index, wanted, wanted, caps).min(wanted).max(self.entries[index].cap);
        if self.raise(index, cap, caps) {
            let entry = &mut self.entries[index];
            entry.commit(cap.min(wanted).max(entry.committed));
        }
    }

    fn choose_finisher(&self) -> Option<Finisher> {
        if self.keeps_no_room || self.entries.iter().all(|entry| entry.likely_peak.is_none()) {
            return None;
        }
        let lacks = |entry: &Entry| {
            let progress = entry.holder.attempt().and_then(|attempt| self.attempts.get(&attempt));
            let has_peak_ahead =
                progress.is_some_and(|it| !it.is_ending && !it.is_past_peak(entry.held(), self.now));
            if has_peak_ahead { entry.short_of_typical_peak() } else { Bytes::ZERO }
        };
        let free_for = |entry: &Entry| {
            let scopes = self.index(entry.holder).into_iter().flat_map(|index| self.scopes(index));
            scopes.map(|scope| self.unreserved(scope)).min().unwrap_or_default()
        };
        Finisher::among(&self.entries, lacks, free_for)
    }

    /// Recalls the loans that others could grow into, as far as the finisher needs that memory for its peak.
    fn lend_to_finisher(&mut self, caps: &mut impl Caps) {
        let Some(Finisher { holder, kept: wanted, .. }) = self.finisher else { return };
        let Some(index) = self.index(holder) else { return };
        let entry = &self.entries[index];
        let cap = entry.cap;
        if cap < wanted && !entry.is_waiting() {
            let raised = self.obtain(index, wanted, wanted, caps).min(wanted);
            self.raise(index, raised, caps);
        }
    }

    /// Returns the indices of the waiting steps. Those inside their guarantees come first, and then those whose
    /// attempts are nearest their ends.
    fn waiting_in_order(&self) -> Vec<usize> {
        let place = |(index, entry): (usize, &Entry)| {
            let progress = self.attempts.get(&entry.holder.attempt().filter(|_| entry.is_waiting())?)?;
            let remaining = progress.remaining(self.now).unwrap_or(Duration::MAX);
            Some((
                !entry.is_inside_guarantee(),
                remaining,
                Reverse(progress.work(self.now)),
                entry.holder,
                index,
            ))
        };
        let mut places: Vec<_> = self.entries.iter().enumerate().filter_map(place).collect();
        places.sort_unstable();
        places.into_iter().map(|(.., index)| index).collect()
    }

    /// Returns the cap that a waiting step will probably grow into soon. Giving it that much, before the next in line
    /// gets any, lets one attempt finish where several would only have come to a stop again.
    fn likely_cap(&self, entry: &Entry) -> Bytes {
        let progress = entry.holder.attempt().and_then(|attempt| self.attempts.get(&attempt));
        let ahead = progress.map_or(&[][..], |progress| progress.forecast_ahead(self.now));
        let forecast = ahead.iter().copied().max().filter(|most| *most > entry.held());
        entry.with_margin(forecast.unwrap_or(entry.held().times(2.0))).min(entry.ceiling)
    }

    /// Lets a waiting step go on. Otherwise it returns the scope that has too little memory for that.
    fn give_room(&mut self, index: usize, caps: &mut impl Caps) -> Result<(), Scope> {
        let least = self.entries[index].cap_to_go_on(self.capacity);
        let short_scope = |ledger: &Self| {
            let lacks = least - ledger.entries[index].committed;
            ledger.scopes(index).find(|scope| ledger.unreserved(*scope) < lacks)
        };
        if let Some(scope) = short_scope(self) {
            return Err(scope);
        }
        let likely = self.likely_cap(&self.entries[index]).max(least);
        let cap = self.obtain(index, least, likely, caps).min(likely).max(self.entries[index].cap);
        let guard = std::mem::replace(&mut self.entries[index].guard, Guard::On);
        // A recall may have found that a loan is in use.
        if cap < least || !self.raise(index, cap, caps) {
            self.entries[index].guard = guard;
            return Err(short_scope(self).unwrap_or(Scope::Node));
        }
        let entry = &mut self.entries[index];
        entry.commit(cap.min(likely).max(entry.committed));
        entry.grant = Some(Grant { size: entry.committed, until: self.now + GRANT_LASTS });
        if let Some(attempt) = entry.holder.attempt() {
            self.note_change(attempt);
        }
        Ok(())
    }

    /// An attempt is paused for as long as any of its steps waits.
    fn start_and_end_pauses(&mut self, decisions: &mut Vec<Decision>) {
        let waiting = self.entries.iter().filter(|entry| entry.is_waiting());
        let waiting: Vec<AttemptId> = waiting.filter_map(|entry| entry.holder.attempt()).collect();
        self.is_unsettled = !waiting.is_empty();
        for (attempt, progress) in &mut self.attempts {
            match (progress.paused_since, waiting.contains(attempt)) {
                (None, true) => {
                    progress.paused_since = Some(self.now);
                    progress.pauses = progress.pauses.saturating_add(1);
                    decisions.push(Decision::Pause(*attempt));
                }
                (Some(since), false) => {
                    progress.paused_since = None;
                    progress.paused_for += self.now.saturating_sub(since);
                    decisions.push(Decision::GoOn(*attempt));
                }
                _ => {}
            }
        }
        for decision in decisions {
            if let Decision::Pause(attempt) | Decision::GoOn(attempt) = decision {
                self.note_change(*attempt);
            }
        }
    }
}
