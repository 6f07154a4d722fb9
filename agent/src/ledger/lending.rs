//! Lends unreserved memory to the steps that are growing, and recalls it.

use std::cmp::Reverse;
use std::mem;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::units::Bytes;

use super::entry::{Entry, GroupId, Holder, Pressure, StepId};
use super::margins::{part, with_margin};

/// A smaller rise between two samples is noise.
const GROWTH: Bytes = Bytes::mib(1);
/// An attempt counts as growing for this many samples after its last growth.
const GROWING_SAMPLES: u8 = 8;
/// While some attempts are growing, the others keep one part in this many of their loans.
const STEADY_PART: u64 = 8;

/// Applies caps.
pub trait Caps {
    /// If the memory in use [`nearly_fills`] the new cap, this leaves the cap as it is and returns that use.
    fn lower(&mut self, holder: Holder, from: Bytes, cap: Bytes) -> Result<(), Bytes>;
    /// Returns true if the cap was raised.
    fn raise(&mut self, holder: Holder, cap: Bytes) -> bool;
}

/// A set of attempts whose caps have one bound.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scope {
    Node,
    Group(GroupId, Bytes),
}

impl Scope {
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
}

impl Shares {
    fn cap_for(self, entry: &Entry) -> Bytes {
        (entry.committed + if entry.growing_for > 0 { self.growing } else { self.steady }).min(entry.ceiling)
    }
}

#[derive(Debug)]
pub struct Ledger {
    pub(super) capacity: Bytes,
    pub(super) entries: Vec<Entry>,
    /// The groups that have a cap and at least one attempt.
    group_caps: Vec<(GroupId, Bytes)>,
    grown: Vec<AttemptId>,
}

impl Ledger {
    pub fn new(capacity: Bytes) -> Self {
        Self { capacity, entries: Vec::new(), group_caps: Vec::new(), grown: Vec::new() }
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

    /// The attempts whose reservations have grown since the last call.
    pub fn take_grown(&mut self) -> Vec<AttemptId> {
        mem::take(&mut self.grown)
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

    /// Notes a step's use, and lends it more if that is worth a write.
    pub fn observe(&mut self, holder: impl Into<Holder>, used: Bytes, caps: &mut impl Caps) {
        let holder = holder.into();
        let Some(index) = self.index(holder) else { return };
        let entry = &mut self.entries[index];
        let growth = used - mem::replace(&mut entry.used, used);
        if !entry.borrows() {
            return;
        }
        let tight = with_margin(used) > entry.cap;
        let is_growing_fast =
            growth >= GROWTH && (used > entry.reservation || entry.headroom() < Bytes(growth.0 * 16));
        let pressed = entry.pressure.wants_loan || entry.lacks_cache();
        entry.growing_for = if tight || is_growing_fast || pressed {
            GROWING_SAMPLES
        } else {
            entry.growing_for.saturating_sub(1)
        };
        self.follow_use(index);

        let fair = self.fair_cap(index);
        let entry = &self.entries[index];
        let (cap, growing) = (entry.cap, entry.growing_for > 0);
        let least = if tight { with_margin(with_margin(used)).min(entry.ceiling) } else { cap };
        let wanted = if growing { fair.max(cap + self.spare_for(index)).min(entry.ceiling) } else { fair };
        if least > cap || wanted - cap > part(entry.headroom(), if growing { 8 } else { 2 }) {
            let most = if growing { entry.ceiling } else { wanted };
            let raised = self.obtain(index, least, wanted, caps).min(most);
            if raised > cap && caps.raise(holder, raised) {
                self.entries[index].cap = raised;
                self.follow_use(index);
            }
        }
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
            entry.learned && most - entry.cap > part(entry.headroom(), 8).max(GROWTH)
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

    fn follow_use(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        if entry.follow_use() {
            self.grown.extend(entry.holder.attempt().filter(|attempt| !self.grown.contains(attempt)));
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

    fn unreserved(&self, scope: Scope) -> Bytes {
        let (bound, committed) = self.load(scope, |entry| entry.committed);
        bound - committed
    }

    /// The group comes first, because memory that is recalled there is freed on the node too.
    fn scopes(&self, index: usize) -> impl Iterator<Item = Scope> + use<> {
        let group = self.entries[index].group;
        self.group_cap(group).map(|cap| Scope::Group(group, cap)).into_iter().chain([Scope::Node])
    }

    /// How far an attempt's cap could rise without a recall.
    fn spare_for(&self, index: usize) -> Bytes {
        let loads = self.scopes(index).map(|scope| self.load(scope, |entry| entry.cap));
        loads.map(|(bound, capped)| bound - capped).min().unwrap_or_default()
    }

    fn shares(&self, scope: Scope) -> Shares {
        let (mut borrowers, mut growing) = (0, 0);
        for entry in self.entries.iter().filter(|entry| scope.holds(entry) && entry.borrows()) {
            borrowers += 1;
            growing += u64::from(entry.growing_for > 0);
        }
        let free = self.unreserved(scope);
        let steady = part(free, if growing > 0 { borrowers * STEADY_PART } else { borrowers });
        Shares { steady, growing: part(free - Bytes(steady.0 * (borrowers - growing)), growing) }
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
        let (bound, mut capped) = self.load(scope, |entry| entry.cap);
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
                let entry = &mut self.entries[index];
                let lowered = kept.cap_for(entry);
                if lowered >= entry.cap {
                    break;
                }
                match caps.lower(entry.holder, entry.cap, lowered) {
                    Ok(()) => capped -= mem::replace(&mut entry.cap, lowered) - lowered,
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
