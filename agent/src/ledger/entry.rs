//! One entry of the ledger, and the ids of the steps, scratches and groups that entries belong to.

use std::fmt;
use std::time::Duration;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{Cap, Launch};
use highwater_common::units::Bytes;

use super::margins::{LEAST_BAND, band, cache_room, nearly_fills, slack, tightest_cap, with_margin};

/// The processes that have one cap: a step of a `pipe`, or all of any other attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId {
    pub attempt: AttemptId,
    /// The step's position in its `pipe`, from 0.
    pub position: usize,
}

/// Formats the name of the step's cgroup.
impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            0 => write!(f, "{}", self.attempt),
            position => write!(f, "{}-step-{}", self.attempt, position + 1),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    Step(StepId),
    /// A run's folder in memory.
    Scratch(RunId),
}

impl Holder {
    pub fn step(self) -> Option<StepId> {
        match self {
            Self::Step(step) => Some(step),
            Self::Scratch(_) => None,
        }
    }

    pub fn attempt(self) -> Option<AttemptId> {
        self.step().map(|step| step.attempt)
    }
}

impl From<StepId> for Holder {
    fn from(step: StepId) -> Self {
        Self::Step(step)
    }
}

/// An attempt stands for its first step, which is its only step unless it is a `pipe`.
impl From<AttemptId> for Holder {
    fn from(attempt: AttemptId) -> Self {
        Self::Step(StepId { attempt, position: 0 })
    }
}

/// The attempts of a run, or of one of its stages, on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupId {
    run: RunId,
    stage: Option<u32>,
    /// The group's attempts compete for one cap.
    pub shared: bool,
}

impl GroupId {
    pub fn of(launch: &Launch) -> Self {
        let shared = matches!(launch.cap, Cap::Shared { .. });
        Self { run: launch.attempt.run, stage: launch.group.stage, shared }
    }

    /// Returns the group in which the run's scratch counts, which is never a shared group.
    pub(super) fn for_scratch(self) -> Self {
        if self.shared { Self { stage: None, shared: false, ..self } } else { self }
    }
}

/// Formats the name of the group's cgroup.
impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", if self.shared { "shared" } else { "run" }, self.run)?;
        self.stage.map_or(Ok(()), |stage| write!(f, "-stage-{stage}"))
    }
}

/// A step's demand for memory that its use does not show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    /// The page cache that the step needs, which may be more than it has room for.
    pub cache: Bytes,
    /// Cache or kernel memory fills the step's cap, so it may run better with a loan.
    pub wants_loan: bool,
    /// All the page cache that the step has.
    pub cached: Bytes,
    /// Kernel memory that is not counted as use, but that the kernel may be unable to reclaim.
    pub uncounted: Bytes,
    /// The most that the step has been seen to grow in a millisecond.
    pub speed: Bytes,
}

/// The sizes at which a step is killed, and at which it is paused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub cap: Bytes,
    /// The lower edge of the guard band. It is `None` for a step that a pause could not help.
    pub pause_at: Option<Bytes>,
}

impl Limits {
    /// Returns true if a step that holds this much would be neither paused nor about to be killed.
    pub fn have_room_for(self, held: Bytes) -> bool {
        !nearly_fills(held, self.cap) && self.pause_at.is_none_or(|level| held < level)
    }
}

/// How a step stands towards pauses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Guard {
    /// The step is never paused for its own growth.
    Off,
    /// The step is paused if it enters its guard band.
    On,
    /// The step has entered its guard band, and waits for more memory. It may not have come to a stop yet.
    Waiting,
    /// The step waits, and all its processes have stopped. It needs no guard band until it goes on.
    Still,
    /// Waiting has not helped, so the step may run on through its guard band, and is killed at its cap.
    Lifted,
}

/// Memory that is kept for a step for a while, whether or not it uses it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub size: Bytes,
    pub until: Duration,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub holder: Holder,
    pub group: GroupId,
    /// What the coordinator is told that the holder has.
    pub reservation: Bytes,
    /// The memory that is given to no other holder. Under a shared cap, that is true only of the group as a whole.
    pub committed: Bytes,
    pub cap: Bytes,
    pub used: Bytes,
    pub(super) pause_at: Option<Bytes>,
    pub(super) guard: Guard,
    /// The least that `committed` may be. A step that uses no more than this never gives way.
    pub(super) guarantee: Bytes,
    pub(super) grant: Option<Grant>,
    /// Set for a step with a forecast, whose commitment also falls with its use.
    pub(super) likely_peak: Option<Bytes>,
    /// The highest step of its forecast, which is its likely peak without the room for doubt.
    pub(super) typical_peak: Bytes,
    /// The highest sum of use and needed cache so far.
    pub(super) most_needed: Bytes,
    pub(super) pressure: Pressure,
    /// The highest that the cap may be. It equals `committed` for a holder that does not borrow.
    pub(super) ceiling: Bytes,
    pub(super) learned: bool,
    pub(super) growing_for: u8,
}

impl Entry {
    /// Returns an entry that does not borrow, and has no cap yet.
    pub(super) fn fixed(holder: Holder, group: GroupId, size: Bytes) -> Self {
        Self {
            holder,
            group,
            reservation: size,
            committed: size,
            cap: Bytes::ZERO,
            used: Bytes::ZERO,
            pause_at: None,
            guard: Guard::Off,
            guarantee: size,
            grant: None,
            likely_peak: None,
            typical_peak: Bytes::ZERO,
            most_needed: Bytes::ZERO,
            pressure: Pressure::default(),
            ceiling: size,
            learned: false,
            growing_for: 0,
        }
    }

    pub fn limits(&self) -> Limits {
        Limits { cap: self.cap, pause_at: self.pause_at }
    }

    pub fn headroom(&self) -> Bytes {
        self.cap - self.used
    }

    pub(super) fn loan(&self) -> Bytes {
        self.cap - self.committed
    }

    pub fn borrows(&self) -> bool {
        self.committed < self.ceiling
    }

    /// Returns true if the commitment would fall if the step freed memory, or if its grant ran out.
    pub fn may_shrink(&self) -> bool {
        self.likely_peak.is_some() || self.grant.is_some()
    }

    /// Returns the cap under which a step with a forecast could reach its likely peak without a pause.
    pub(super) fn cap_for_peak(&self) -> Option<Bytes> {
        Some(self.with_margin(self.likely_peak?).min(self.ceiling))
    }

    pub(super) fn short_of_peak(&self) -> Bytes {
        self.cap_for_peak().unwrap_or_default() - self.committed
    }

    pub(super) fn short_of_typical_peak(&self) -> Bytes {
        (self.with_margin(self.typical_peak) - self.committed).min(self.short_of_peak())
    }

    /// The first step of a forecast is guaranteed only for as long as the step's first grant lasts.
    pub(super) fn end_grant_if_due(&mut self, now: Duration) {
        if self.grant.take_if(|grant| grant.until <= now).is_some() && self.likely_peak.is_some() {
            self.guarantee = Bytes::ZERO;
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.guard, Guard::Waiting | Guard::Still)
    }

    pub(super) fn is_inside_guarantee(&self) -> bool {
        !self.learned || self.used <= self.guarantee
    }

    /// Returns the memory that the kernel could not take from the step.
    pub(super) fn held(&self) -> Bytes {
        if self.guard == Guard::Off { self.used } else { self.used + self.pressure.uncounted }
    }

    fn needed(&self) -> Bytes {
        self.held() + self.pressure.cache
    }

    /// Returns the cap under which a step can use all of its guarantee without a pause. The kernel charges a step for a
    /// little more than it uses.
    pub(super) fn guarantee_with_band(&self) -> Bytes {
        self.guarantee + Bytes::mib(1) + LEAST_BAND
    }

    /// Returns the limits that go with a cap, on a node of this capacity.
    pub(super) fn limits_at(&self, cap: Bytes, capacity: Bytes) -> Limits {
        let is_guarded = matches!(self.guard, Guard::On | Guard::Waiting) && cap < self.ceiling.min(capacity);
        // The band reaches into the step's guarantee no further than it must.
        let level =
            (cap - band(cap, self.pressure.speed)).max(cap.min(self.guarantee_with_band()) - LEAST_BAND);
        Limits { cap, pause_at: is_guarded.then_some(level) }
    }

    /// Returns a size that leaves enough room above `needed`.
    pub(super) fn with_margin(&self, needed: Bytes) -> Bytes {
        let guarded = needed + slack(needed) + band(needed, self.pressure.speed);
        match self.guard {
            Guard::Off => with_margin(needed),
            _ if self.likely_peak.is_some() => guarded,
            _ => with_margin(needed).max(guarded),
        }
    }

    /// Returns true if `size` leaves too little room above `needed`.
    pub(super) fn outgrows(&self, needed: Bytes, size: Bytes) -> bool {
        let nears_band = needed + slack(needed).times(0.5) + band(size, self.pressure.speed) > size;
        nearly_fills(needed, size) || (self.guard != Guard::Off && nears_band)
    }

    /// Returns the least cap with which a waiting step can usefully go on.
    pub(super) fn cap_to_go_on(&self, capacity: Bytes) -> Bytes {
        let needed = self.held() + self.pressure.cache.min(self.pressure.cached);
        (self.with_margin(needed) + band(needed, self.pressure.speed)).min(self.ceiling).min(capacity)
    }

    /// Returns true if the cap has no room for the page cache that the holder needs.
    pub(super) fn lacks_cache(&self) -> bool {
        self.pressure.cache > Bytes::ZERO && nearly_fills(self.used + self.pressure.cache, self.cap)
    }

    /// Returns the size at which a step with a forecast has room for the files that it streams, if that is notably
    /// more than `size`. Without a forecast the step would have had its likely peak, so it is given no more.
    pub(super) fn size_for_streaming(&self, size: Bytes) -> Option<Bytes> {
        let wanted = self.with_cache_room()?;
        (wanted > size + slack(size)).then_some(wanted)
    }

    fn with_cache_room(&self) -> Option<Bytes> {
        let room = cache_room(self.used, self.pressure.cached - self.pressure.cache);
        let likely_peak = self.likely_peak.filter(|_| !self.is_waiting() && room > slack(self.used))?;
        Some((self.with_margin(self.needed()) + room).min(likely_peak))
    }

    /// Returns the commitment that the step's use calls for.
    fn fitting_commitment(&self) -> Bytes {
        let committed = self.committed;
        if self.guard == Guard::Still {
            return tightest_cap(self.needed()).max(self.guarantee);
        }
        let needed = if self.likely_peak.is_some() { self.needed() } else { self.most_needed };
        let kept = self.grant.map(|grant| grant.size).max(self.with_cache_room()).unwrap_or_default();
        let fitting = self.with_margin(needed).max(self.guarantee).max(kept);
        let must_rise =
            self.outgrows(self.needed(), committed) || self.size_for_streaming(committed).is_some();
        let may_fall = self.guard != Guard::Off && fitting + slack(fitting) < committed;
        if must_rise {
            fitting.max(committed)
        } else if may_fall {
            fitting
        } else {
            committed
        }
    }

    /// Fits the commitment and the reservation to what is in use. Returns true if they changed.
    pub(super) fn follow_use(&mut self) -> bool {
        if !self.learned {
            return false;
        }
        self.most_needed = self.most_needed.max(self.needed());
        let fitting = self.fitting_commitment().min(self.cap);
        self.commit(fitting)
    }

    /// Returns true if the commitment changed.
    pub(super) fn commit(&mut self, size: Bytes) -> bool {
        let changes = size != self.committed;
        if changes {
            self.committed = size;
            self.reservation = size;
        }
        changes
    }
}
