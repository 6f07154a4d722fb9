//! The state of one task in a live run.

use std::time::Duration;

use highwater_common::link::Probed;
use highwater_common::units::Bytes;

use crate::records::TaskRecord;

/// How far a task has got. Users see all phases from `AwaitingFiles` to `Ready` as `queued`.
#[derive(Debug)]
pub enum Phase {
    /// It waits for so many parents.
    Waiting {
        parents_left: usize,
    },
    /// It waits for so many tasks, because files that it depends on have been lost and are being made again.
    AwaitingFiles {
        left: usize,
    },
    /// It waits for one of its group's `max_parallel` slots, or for its turn under a job's `throttle`.
    OverLimit,
    /// It waits for the end of its `retry_delay`.
    Delayed,
    /// It waits for a node to look at its files, or for its run's survey.
    Probing,
    /// It is about to be reused, expanded, sampled or made ready, by what a node has found of its files.
    Deciding {
        found: Option<Box<Probed>>,
    },
    /// It waits for the samples of its kind.
    Sampling,
    /// Nothing in its run holds it back. Its run's queue has the rest of its wait.
    Ready,
    Running,
    /// It is an expanded group, and waits for so many of its members.
    Joining {
        members_left: usize,
    },
    Ended,
}

impl Phase {
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting { .. })
    }

    pub fn is_probing(&self) -> bool {
        matches!(self, Self::Probing)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready)
    }

    pub fn is_joining(&self) -> bool {
        matches!(self, Self::Joining { .. })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Ended)
    }

    /// Whether the task is neither running nor ended.
    pub fn is_pending(&self) -> bool {
        !matches!(self, Self::Running | Self::Ended)
    }

    /// Whether the task's parents have let it go, but it has not started.
    pub fn is_queued(&self) -> bool {
        self.is_pending() && !self.is_waiting() && !self.is_joining()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InputSize {
    NotMeasured,
    /// The task has no inputs, or a node could not measure them.
    Unavailable,
    Total(Bytes),
}

impl InputSize {
    pub fn measured(total: Option<Bytes>) -> Self {
        total.map_or(Self::Unavailable, Self::Total)
    }

    pub fn total(self) -> Option<Bytes> {
        if let Self::Total(total) = self { Some(total) } else { None }
    }
}

#[derive(Debug)]
pub struct Task {
    pub phase: Phase,
    pub record: TaskRecord,
    /// The upward rank: the length of the longest path from the task's start to the workflow's end.
    pub rank: Duration,
    /// The position of the task's kind among the kinds of its run.
    pub kind: usize,
    pub(super) input: InputSize,
    /// Whether the store has been given a record of it.
    pub(super) is_stored: bool,
    /// Whether it may yet be reused, expanded or sampled.
    pub(super) is_undecided: bool,
    /// Whether it has taken one of its group's `max_parallel` slots.
    pub(super) has_slot: bool,
    /// Whether a parent failed, or did not run because another task failed.
    pub(super) follows_failure: bool,
}
