//! The JSON of how many cpus a task counts as, and why.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units::Cpus;
use crate::wording::counted;

/// Where the number of cpus that a task counts as came from. This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CpuBasis {
    Given,
    Unmeasured,
    FixedMemory,
    History,
    Crowding,
    Bound,
}

impl CpuBasis {
    pub fn is_learned(self) -> bool {
        matches!(self, Self::History | Self::Crowding)
    }
}

impl fmt::Display for CpuBasis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Given => "from its `cpus`",
            Self::Unmeasured => "the default, since no task like it has been measured",
            Self::FixedMemory => "the default, since the cpus of a task with fixed memory are not learned",
            Self::History => "learned from the history of its kind",
            Self::Crowding => "more than it uses, since its kind slows down when many tasks run at once",
            Self::Bound => "more than it uses, since the run's --cpus says how many tasks run at once",
        })
    }
}

/// What is known of the cpus that a task like a kind's latest uses.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LearnedCpus {
    /// The number of successful attempts that the figures are based on.
    pub successes: usize,
    /// The mean number of cpus that such a task uses or waits for.
    pub demand: f64,
    /// What such a task counts as, before that is fitted to the nodes and to its run's bounds.
    pub counts_as: Cpus,
    /// Set if the kind slows down when many tasks run at once: the number on a node beyond which nothing is gained.
    pub most_at_once: Option<u32>,
}

impl fmt::Display for LearnedCpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (demand, tasks) = (self.demand, counted(self.successes, "task"));
        write!(f, "It keeps {demand:.2} cpus busy, from {tasks}. ")?;
        write!(f, "A task with learned memory and no `cpus` counts as {}", self.counts_as)?;
        match self.most_at_once {
            Some(most) => write!(f, " or more, since it slows down with over {most} at once on a node."),
            None if self.counts_as > Cpus::ONE => write!(f, ", or as less where that fills a node better."),
            None => write!(f, "."),
        }
    }
}
