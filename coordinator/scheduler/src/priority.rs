//! Which of two waiting tasks goes first.

use std::cmp::Reverse;
use std::time::Duration;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;

/// Handicaps that differ by less than this do not take a hold away.
const NOTABLE_DIFFERENCE: Duration = Duration::from_secs(5 * 60);

/// Orders the tasks of one run. The least value goes first: the highest rank, and then the file's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority {
    pub rank: Reverse<Duration>,
    pub task: TaskId,
}

/// Orders the tasks of different runs: by how long each has waited, corrected by its handicaps.
#[derive(Clone, Debug)]
pub struct Seniority {
    pub waiting_since: Time,
    pub owner: String,
    /// The lower the run's priority, the longer this is.
    pub priority_handicap: Duration,
    /// The more the owner has used of the cluster lately, the longer this is.
    pub usage_handicap: Duration,
}

impl Seniority {
    /// Between runs with similar handicaps this is false both ways, so a hold stays with the run that has it.
    pub fn goes_before(&self, other: &Self) -> bool {
        // Two usage handicaps of one owner differ only because they were taken at different times.
        let compares_usage = self.owner != other.owner;
        let handicap = |of: &Self| {
            if compares_usage { of.priority_handicap + of.usage_handicap } else { of.priority_handicap }
        };
        handicap(self).abs_diff(handicap(other)) > NOTABLE_DIFFERENCE
            && self.waiting_since + handicap(self) < other.waiting_since + handicap(other)
    }
}

/// A waiting task, with all that decides whether it goes before another.
#[derive(Clone, Debug)]
pub struct Contender {
    pub run: RunId,
    pub priority: Priority,
    pub seniority: Seniority,
}

impl Contender {
    pub fn task(&self) -> TaskId {
        self.priority.task
    }

    /// Whether this task may take room that is held for `holder`. A task may take its own.
    pub fn outranks(&self, holder: &Self) -> bool {
        if self.run == holder.run {
            self.priority <= holder.priority
        } else {
            self.seniority.goes_before(&holder.seniority)
        }
    }
}
