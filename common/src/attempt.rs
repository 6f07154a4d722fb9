//! How an attempt ended, and how its memory cap was enforced.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How an attempt ended. This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
    OutOfMemory,
    TimedOut,
    Cancelled,
    Lost,
    /// Its node ended it, so that other attempts had the memory to go on.
    GaveWay,
}

impl Outcome {
    pub const ALL: [Self; 7] = [
        Self::Succeeded,
        Self::Failed,
        Self::OutOfMemory,
        Self::TimedOut,
        Self::Cancelled,
        Self::Lost,
        Self::GaveWay,
    ];
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::OutOfMemory => "out of memory",
            Self::TimedOut => "timed out",
            Self::Cancelled => "cancelled",
            Self::Lost => "lost",
            Self::GaveWay => "gave way",
        })
    }
}

/// The mechanism that enforces an attempt's cap. This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Enforcement {
    CgroupV2,
    CgroupV1,
    Watchdog,
}

impl fmt::Display for Enforcement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CgroupV2 => "cgroup-v2",
            Self::CgroupV1 => "cgroup-v1",
            Self::Watchdog => "watchdog",
        })
    }
}
