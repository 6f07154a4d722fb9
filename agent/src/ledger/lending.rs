//! Lends unreserved memory to the steps that are growing, and recalls it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::units::Bytes;

use super::entry::{Entry, GroupId, Guard, Holder, Limits, Pressure, StepId};
use super::finisher::Finisher;
use super::margins::{part, with_margin};
use super::progress::Progress;

/// A smaller rise between two samples is noise.
const GROWTH: Bytes = Bytes::mib(1);
/// An attempt counts as growing for this many samples after its last growth.
const GROWING_SAMPLES: u8 = 8;
/// While some attempts are growing, the others keep one part in this many of their loans.
const STEADY_PART: u64 = 8;
/// A step keeps a grant for this long after it was given, and after each rise of its use.
pub(super) const GRANT_LASTS: Duration = Duration::from_millis(50);

/// Applies caps.
pub trait Caps {
    /// Unless the new limits [have room for](Limits::have_room_for) the memory in use, this leaves the limits as they
    /// are and returns that use.
    fn lower(&mut self, holder: Holder, from: Limits, to: Limits) -> Result<(), Bytes>;
    /// Sets limits whose cap is no lower than the present one. Returns true if they were set.
    fn raise(&mut self, holder: Holder, to: Limits) -> bool;
}

/// A set of attempts whose caps have one bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Node,
    Group(GroupId, Bytes),
}

impl Scope {
    /// Returns true if the memory of the group's attempts counts against the scope's bound.
    pub(super) fn includes(self, group: GroupId) -> bool {
        match self {
            Self::Node => true,
            Self::Group(own, _) => own == group,
        }
    }

    fn holds(self, entry: &Entry) -> bool {
        match self {
            Self::Node => !entry.group.shared,
            Self::Group(group, _) => entry.group == group,
        }
    }
}

/// The fair loan within a scope, for an attempt that is steady and for one that is growing.
#[derive(Clone, Copy, Debug, Default)]
struct Shares {
    steady: Bytes,
    growing: Bytes,
    /// Before those loans, each attempt with a forecast is lent this share of the way to its likely peak.
    towards_peak: f64,
}

impl Shares {
    fn cap_for(self, entry: &Entry) -> Bytes {
        if entry.guard == Guard::Still {
            return entry.committed;
        }
        let equal_share = if entry.growing_for > 0 { self.growing } else { self.steady };
        (entry.committed + entry.short_of_peak().times(self.towards_peak) + equal_share).min(entry.ceiling)
    }
}

#[derive(Debug)]
pub struct Ledger {
    pub(super) capacity: Bytes,
    pub(super) entries: Vec<Entry>,
    /// The groups that have a cap and at least one attempt.
    group_caps: Vec<(GroupId, Bytes)>,
    changed: Vec<AttemptId>,
    pub(super) can_pause: bool,
    /// This is empty in a ledger that cannot pause.
    pub(super) attempts: BTreeMap<AttemptId, Progress>,
    /// The latest time that the ledger has been told.
    pub(super) now: Duration,
    /// The scopes in which an attempt was left waiting by the last [`Self::settle`].
    pub(super) blocked: Vec<Scope>,
    /// True if any step waits or any attempt is paused. Otherwise there is nothing to settle.
    pub(super) is_unsettled: bool,
    /// The step for which room is kept, so that the steps cannot all come to wait for each other.
    pub(super) finisher: Option<Finisher>,
    /// Keeping room for a finisher has made a pause too long, so none is kept until no attempt is paused.
    pub(super) keeps_no_room: bool,
    pub(super) next_settle: Option<Duration>,
    /// The length of a pause is counted from this time at the earliest, so that attempts give way one at a time.
    pub(super) relieved_at: Duration,
}

impl Ledger {
    /// Returns a ledger that never pauses an attempt, and ignores forecasts.
    pub fn new(capacity: Bytes) -> Self {
        Self {
            capacity,
            entries: Vec::new(),
            group_caps: Vec::new(),
            changed: Vec::new(),
            can_pause: false,
            attempts: BTreeMap::new(),
            now: Duration::ZERO,
            blocked: Vec::new(),
            is_unsettled: false,
            finisher: None,
            keeps_no_room: false,
            next_settle: None,
            relieved_at: Duration::ZERO,
        }
    }

    /// Returns a ledger for a node that can pause its attempts.
    pub fn pausing(capacity: Bytes) -> Self {
        Self { can_pause: true, ..Self::new(capacity) }
    }

    pub fn capacity(&self) -> Bytes {
        self.capacity
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn entry(&self, holder: impl Into<Holder>) -> Option<&Entry> {
        self.index(holder.into()).map(|index| &self.entries[index])
    }

    pub fn group_cap(&self, group: GroupId) -> Option<Bytes> {
        self.group_caps.iter().find(|(id, _)| *id == group).map(|(_, cap)| *cap)
    }

    /// The sum of the caps, with each shared group's counted once.
    pub fn capped(&self) -> Bytes {
        self.shared_caps() + self.total(Scope::Node, |entry| entry.cap)
    }

    /// The attempts whose reservations have changed since the last call, or that have been paused or have gone on.
    pub fn take_changed(&mut self) -> Vec<AttemptId> {
        mem::take(&mut self.changed)
    }

    /// Recalls loans to fit the new capacity. Commitments are kept even if they do not fit.
    pub fn set_capacity(&mut self, capacity: Bytes, caps: &mut impl Caps) {
        self.capacity = capacity;
        self.make_room(Scope::Node, None, Bytes::ZERO, Bytes::ZERO, caps);
    }

    /// The pressure takes effect at the step's next [`Self::observe`].
    pub fn note_pressure(&mut self, step: StepId, pressure: Pressure) {
        if let Some(index) = self.index(step.into()) {
            self.entries[index].pressure = pressure;
        }
    }

    /// Notes a step's use, and lends it more if that is worth a write. If the step is in its guard band even so, the
    /// next [`Self::settle`] deals with it.
    pub fn observe(&mut self, holder: impl Into<Holder>, used: Bytes, caps: &mut impl Caps) {
        let Some(index) = self.index(holder.into()) else { return };
        let entry = &mut self.entries[index];
        let growth = used - mem::replace(&mut entry.used, used);
        if let Some(grant) = entry.grant.as_mut().filter(|_| growth >= GROWTH) {
            grant.until = grant.until.max(self.now + GRANT_LASTS);
        }
        entry.end_grant_if_due(self.now);
        self.follow_use(index);
        if self.entries[index].borrows() && self.entries[index].guard != Guard::Still {
            self.lend(index, growth, caps);
        }
        self.check_band(index, caps);
    }

    /// Stops keeping memory for a step that has not grown into it in time. [`Self::observe`] does this too.
    pub fn end_grant_if_due(&mut self, step: StepId) {
        if let Some(index) = self.index(step.into()) {
            self.entries[index].end_grant_if_due(self.now);
            self.follow_use(index);
        }
    }

    /// Drops a step's forecast, and guarantees it as much of its likely peak as is free.
    pub fn guarantee_likely_peak(&mut self, step: StepId, caps: &mut impl Caps) {
        let Some(index) = self.index(step.into()) else { return };
        let Some(likely_peak) = self.entries[index].likely_peak.take() else { return };
        self.take_what_is_free(index, likely_peak, caps);
        let entry = &mut self.entries[index];
        entry.guarantee = entry.committed.min(likely_peak);
        self.note_change(step.attempt);
    }

    fn lend(&mut self, index: usize, growth: Bytes, caps: &mut impl Caps) {
        let entry = &mut self.entries[index];
        let held = entry.held();
        let tight = match entry.likely_peak {
            Some(_) => entry.outgrows(held, entry.cap),
            None => entry.with_margin(held) > entry.cap,
        };
        let is_growing_fast =
            growth >= GROWTH && (entry.used > entry.guarantee || entry.headroom() < Bytes(growth.0 * 16));
        let pressed = entry.pressure.wants_loan || entry.lacks_cache();
        entry.growing_for = if tight || is_growing_fast || pressed {
            GROWING_SAMPLES
        } else {
            entry.growing_for.saturating_sub(1)
        };

        let fair = self.fair_cap(index);
        let entry = &self.entries[index];
        let (cap, growing) = (entry.cap, entry.growing_for > 0);
        let least = if tight { with_margin(entry.with_margin(held)) } else { cap };
        let least = least.max(entry.size_for_streaming(cap).unwrap_or_default()).min(entry.ceiling);
        let wanted = if growing { fair.max(cap + self.spare_for(index)).min(entry.ceiling) } else { fair };
        let reaches_peak = entry.likely_peak.is_some_and(|peak| cap < peak && peak <= wanted);
        if least > cap || reaches_peak || wanted - cap > part(entry.headroom(), if growing { 8 } else { 2 }) {
            let most = if growing { entry.ceiling } else { wanted.max(least) };
            let raised = self.obtain(index, least, wanted, caps).min(most);
            if raised > cap && self.raise(index, raised, caps) {
                self.follow_use(index);
            }
        }
    }

    /// Sets a cap that is no lower than the present one, and the guard band under it. Returns true if that worked.
    pub(super) fn raise(&mut self, index: usize, cap: Bytes, caps: &mut impl Caps) -> bool {
        let entry = &mut self.entries[index];
        let limits = entry.limits_at(cap, self.capacity);
        let is_set = limits == entry.limits() || caps.raise(entry.holder, limits);
        if is_set {
            entry.cap = limits.cap;
            entry.pause_at = limits.pause_at;
        }
        is_set
    }

    /// Each user of a scratch can exceed its cap by the scratch's size until a sample shows that. With several users,
    /// the scratch is lent enough for all of them to do so on top of a full folder, so that none is killed for what
    /// another does.
    pub fn lend_to_scratch(&mut self, run: RunId, users: usize, caps: &mut impl Caps) {
        let Some(index) = self.index(Holder::Scratch(run)) else { return };
        let entry = &mut self.entries[index];
        let copies = if users > 1 { users as u64 + 1 } else { 1 };
        entry.ceiling = Bytes(entry.committed.0.saturating_mul(copies));
        self.observe(Holder::Scratch(run), Bytes::ZERO, caps);
    }

    /// Returns the least headroom among the attempts that could be lent much more. The less it is, the sooner they
    /// must be sampled.
    pub fn least_headroom(&self) -> Option<Bytes> {
        let lendable = self.unreserved(Scope::Node);
        let in_groups: Vec<_> =
            self.group_caps.iter().map(|(id, cap)| (*id, self.unreserved(Scope::Group(*id, *cap)))).collect();
        let could_gain = |entry: &&Entry| {
            let in_group = in_groups.iter().find(|(id, _)| *id == entry.group).map(|(_, free)| *free);
            let most = (entry.committed + lendable.min(in_group.unwrap_or(Bytes::MAX))).min(entry.ceiling);
            entry.learned
                && entry.guard != Guard::Still
                && most - entry.cap > part(entry.headroom(), 8).max(GROWTH)
        };
        self.entries.iter().filter(could_gain).map(Entry::headroom).min()
    }

    pub(super) fn index(&self, holder: Holder) -> Option<usize> {
        self.entries.iter().position(|entry| entry.holder == holder)
    }

    pub(super) fn set_group_cap(&mut self, group: GroupId, cap: Option<Bytes>) {
        self.group_caps.retain(|(id, _)| *id != group);
        self.group_caps.extend(cap.map(|cap| (group, cap)));
    }

    pub(super) fn follow_use(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        if entry.follow_use()
            && let Some(attempt) = entry.holder.attempt()
        {
            self.note_change(attempt);
        }
    }

    pub(super) fn note_change(&mut self, attempt: AttemptId) {
        if !self.changed.contains(&attempt) {
            self.changed.push(attempt);
        }
    }

    fn shared_caps(&self) -> Bytes {
        self.group_caps.iter().filter(|(group, _)| group.shared).map(|(_, cap)| *cap).sum()
    }

    fn total(&self, scope: Scope, figure: impl Fn(&Entry) -> Bytes) -> Bytes {
        self.entries.iter().filter(|entry| scope.holds(entry)).map(figure).sum()
    }

    /// Returns a scope's bound, and how much of it is taken if each attempt counts as `figure`.
    fn load(&self, scope: Scope, figure: impl Fn(&Entry) -> Bytes) -> (Bytes, Bytes) {
        match scope {
            Scope::Node => (self.capacity, self.shared_caps() + self.total(scope, figure)),
            Scope::Group(_, cap) => (cap, self.total(scope, figure)),
        }
    }

    /// Returns a scope's bound, and how much of it the taker cannot have without a recall.
    fn load_for(&self, scope: Scope, taker: Option<usize>) -> (Bytes, Bytes) {
        self.load(scope, |entry| entry.cap.max(self.kept_from(taker, entry)))
    }

    /// Returns the cap that an entry may keep when `taker` grows, although it is not committed. That is the room
    /// of the finisher, and the guard band above a guarantee. Nothing is kept from a start.
    fn kept_from(&self, taker: Option<usize>, entry: &Entry) -> Bytes {
        let taker = taker.map(|index| &self.entries[index]);
        let Some(taker) = taker.filter(|taker| taker.holder.attempt() != entry.holder.attempt()) else {
            return Bytes::ZERO;
        };
        match self.finisher.filter(|finisher| finisher.holder == entry.holder) {
            Some(finisher) if !finisher.lets_pass(taker) => finisher.kept,
            None if entry.guard == Guard::On
                && entry.likely_peak.is_none()
                && entry.is_inside_guarantee()
                && taker.held() > taker.guarantee =>
            {
                entry.guarantee_with_band().min(entry.ceiling)
            }
            _ => Bytes::ZERO,
        }
    }

    pub(super) fn unreserved(&self, scope: Scope) -> Bytes {
        let (bound, committed) = self.load(scope, |entry| entry.committed);
        bound - committed
    }

    /// The group comes first, because memory that is recalled there is freed on the node too.
    pub(super) fn scopes(&self, index: usize) -> impl Iterator<Item = Scope> + use<> {
        let group = self.entries[index].group;
        self.group_cap(group).map(|cap| Scope::Group(group, cap)).into_iter().chain([Scope::Node])
    }

    /// How far an attempt's cap could rise without a recall.
    fn spare_for(&self, index: usize) -> Bytes {
        let loads = self.scopes(index).map(|scope| self.load_for(scope, Some(index)));
        loads.map(|(bound, capped)| bound - capped).min().unwrap_or_default()
    }

    fn shares(&self, scope: Scope) -> Shares {
        let (mut borrowers, mut growing, mut short_of_peaks) = (0, 0, Bytes::ZERO);
        let can_use_loan = |entry: &Entry| entry.borrows() && entry.guard != Guard::Still;
        for entry in self.entries.iter().filter(|entry| scope.holds(entry) && can_use_loan(entry)) {
            borrowers += 1;
            short_of_peaks += entry.short_of_peak();
            growing += u64::from(entry.growing_for > 0);
        }
        let unreserved = self.unreserved(scope);
        // If the likely peaks do not all fit, half of what is free is left for whichever attempts turn out to grow.
        let for_peaks = if short_of_peaks <= unreserved { short_of_peaks } else { part(unreserved, 2) };
        let towards_peak = for_peaks.as_f64() / short_of_peaks.as_f64().max(1.0);
        let free = unreserved - for_peaks;
        let steady = part(free, if growing > 0 { borrowers * STEADY_PART } else { borrowers });
        Shares {
            steady,
            growing: part(free - Bytes(steady.0 * (borrowers - growing)), growing),
            towards_peak,
        }
    }

    pub(super) fn fair_cap(&self, index: usize) -> Bytes {
        let caps = self.scopes(index).map(|scope| self.shares(scope).cap_for(&self.entries[index]));
        caps.min().unwrap_or_default()
    }

    /// Recalls loans for an attempt, and returns the highest cap that it could then have.
    pub(super) fn obtain(
        &mut self,
        index: usize,
        least: Bytes,
        wanted: Bytes,
        caps: &mut impl Caps,
    ) -> Bytes {
        let cap = self.entries[index].cap;
        for scope in self.scopes(index) {
            self.make_room(scope, Some(index), least - cap, wanted - cap, caps);
        }
        cap + self.spare_for(index)
    }

    /// Recalls what others have above their fair shares until `wanted` is free. If even `least` is not free then, it
    /// recalls whole loans. Returns true if `least` is free.
    pub(super) fn make_room(
        &mut self,
        scope: Scope,
        taker: Option<usize>,
        least: Bytes,
        wanted: Bytes,
        caps: &mut impl Caps,
    ) -> bool {
        self.recall(scope, taker, wanted.max(least), self.shares(scope), caps)
            || self.recall(scope, taker, least, Shares::default(), caps)
    }

    /// Takes from the largest loans first, which needs the fewest writes. Returns true if `amount` is free.
    fn recall(
        &mut self,
        scope: Scope,
        taker: Option<usize>,
        amount: Bytes,
        kept: Shares,
        caps: &mut impl Caps,
    ) -> bool {
        let (bound, mut capped) = self.load_for(scope, taker);
        if capped + amount <= bound {
            return true;
        }
        let mut lenders: Vec<_> = (0..self.entries.len())
            .filter(|index| Some(*index) != taker && scope.holds(&self.entries[*index]))
            .collect();
        lenders.sort_by_key(|index| Reverse(self.entries[*index].loan()));
        for index in lenders {
            // The first try may find that part of the loan is in use. The second takes the rest.
            for _ in 0..2 {
                let least = self.kept_from(taker, &self.entries[index]);
                let entry = &mut self.entries[index];
                let lowered = entry.limits_at(kept.cap_for(entry).max(least), self.capacity);
                if lowered.cap >= entry.cap {
                    break;
                }
                match caps.lower(entry.holder, entry.limits(), lowered) {
                    Ok(()) => {
                        capped -= mem::replace(&mut entry.cap, lowered.cap) - lowered.cap;
                        entry.pause_at = lowered.pause_at;
                    }
                    Err(used) => {
                        entry.used = used;
                        self.follow_use(index);
                    }
                }
            }
            if capped + amount <= bound {
                return true;
            }
        }
        false
    }
}
