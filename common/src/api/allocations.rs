//! The Slurm jobs that the coordinator submits to get nodes.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::NodeName;
use crate::units::{Bytes, Time, duration};
use crate::wording::counted;

/// The part of an allocation's memory that the agent keeps for itself and its launcher.
pub const AGENT_MEMORY: Bytes = Bytes::mib(128);

/// Returns the node name of the agent that runs in a Slurm job.
pub fn node_of_job(job: &str) -> NodeName {
    format!("slurm-{job}").as_str().into()
}

/// What Slurm is asked for, on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AllocationSize {
    /// This includes the memory that the agent keeps for itself.
    pub memory_bytes: Bytes,
    pub cpus: u32,
    pub gpus: u32,
    /// Always a whole number of minutes, because Slurm counts in minutes.
    pub time_limit_s: u64,
}

impl AllocationSize {
    pub fn memory_for_tasks(&self) -> Bytes {
        self.memory_bytes - AGENT_MEMORY
    }

    pub fn time(&self) -> Duration {
        Duration::from_secs(self.time_limit_s)
    }
}

impl fmt::Display for AllocationSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.memory_bytes)?;
        for (count, noun) in [(self.cpus, "cpu"), (self.gpus, "gpu")].into_iter().filter(|it| it.0 > 0) {
            write!(f, ", {}", counted(count, noun))?;
        }
        write!(f, " for {}", duration::human(self.time()))
    }
}

/// This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AllocationState {
    /// Slurm has not confirmed the job yet.
    Submitting,
    Pending,
    /// The job is running, and its agent has not reported yet.
    Starting,
    Up,
    /// The job's agent has left, or has stopped reporting.
    Silent,
    /// The job is being cancelled, or is ending.
    Releasing,
    Ended,
    /// The job was refused, or ended before it was of any use.
    Failed,
}

impl AllocationState {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Ended | Self::Failed)
    }
}

impl fmt::Display for AllocationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AllocationStatus {
    /// The job's name, which no other job has.
    pub name: String,
    /// Slurm's id for the job. The node is named `slurm-` followed by this id.
    pub job: Option<String>,
    pub state: AllocationState,
    /// When the allocation entered its present state.
    pub changed_at: Time,
    /// Why the job is pending, or why it ended.
    pub reason: Option<String>,
    pub size: AllocationSize,
    /// The host that the job runs on.
    pub host: Option<String>,
}

impl AllocationStatus {
    pub fn node(&self) -> Option<NodeName> {
        self.job.as_deref().map(node_of_job)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AllocationList {
    /// The most that is asked for in one allocation. Null if the coordinator does not use Slurm.
    pub largest: Option<AllocationSize>,
    /// Says why work is waiting for an allocation, and what has gone wrong.
    pub notice: Option<String>,
    /// Oldest first. Of the allocations that are over, only the last 20 are listed.
    pub allocations: Vec<AllocationStatus>,
}
