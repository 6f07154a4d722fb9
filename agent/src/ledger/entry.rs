//! One entry of the ledger, and the ids of the steps, scratches and groups that entries belong to.

use std::fmt;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{Cap, Launch};
use highwater_common::units::Bytes;

use super::margins::{nearly_fills, with_margin};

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
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub holder: Holder,
    pub group: GroupId,
    pub reservation: Bytes,
    /// The memory that is guaranteed to the holder. Under a shared cap, it is guaranteed only to the group as a
    /// whole.
    pub committed: Bytes,
    pub cap: Bytes,
    pub used: Bytes,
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
            pressure: Pressure::default(),
            ceiling: size,
            learned: false,
            growing_for: 0,
        }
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

    /// Returns true if the cap has no room for the page cache that the holder needs.
    pub(super) fn lacks_cache(&self) -> bool {
        self.pressure.cache > Bytes::ZERO && nearly_fills(self.used + self.pressure.cache, self.cap)
    }

    /// Raises the commitment and the reservation to cover what is in use. Returns true if the commitment grew.
    pub(super) fn follow_use(&mut self) -> bool {
        if !self.learned {
            return false;
        }
        let needed = self.used + self.pressure.cache;
        let grows = nearly_fills(needed, self.committed) && self.committed < self.cap;
        if grows {
            self.committed = with_margin(needed).min(self.cap);
            self.reservation = self.reservation.max(self.committed);
        }
        grows
    }
}
