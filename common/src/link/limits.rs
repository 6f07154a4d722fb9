//! The limits and priorities that a process hands down to its children. The numbers are the kernel's own, so they
//! mean something only on the machine where they were read.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The ulimits, priorities and cpus of a process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ProcessLimits {
    /// A resource that is not listed has no limit.
    pub ulimits: Vec<Ulimit>,
    pub nice: i32,
    /// The I/O priority that `ionice` sets, with the class in its top bits.
    pub io_priority: i32,
    /// The scheduling policy that `chrt` sets.
    pub cpu_policy: i32,
    /// The cpu affinity that `taskset` sets. It has a bit for each cpu, with the lowest first.
    pub cpu_mask: Vec<u64>,
}

/// The limits on one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Ulimit {
    /// The number of an `RLIMIT_` constant.
    pub resource: u32,
    pub soft: u64,
    pub hard: u64,
}

impl Ulimit {
    pub const UNLIMITED: u64 = u64::MAX;
}

impl ProcessLimits {
    pub fn ulimit(&self, resource: u32) -> Ulimit {
        let listed = self.ulimits.iter().find(|limit| limit.resource == resource).copied();
        listed.unwrap_or(Ulimit { resource, soft: Ulimit::UNLIMITED, hard: Ulimit::UNLIMITED })
    }
}
