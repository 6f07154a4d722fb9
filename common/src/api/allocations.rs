//! The Slurm jobs that the coordinator submits to get nodes.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::NodeName;
use crate::units::{Bytes, Time, duration};
use crate::wording::counted;

/// What an agent keeps of its allocation's memory, for itself and its launcher.
pub const AGENT_MEMORY: Bytes = Bytes::mib(128);

/// The node that the agent in a job is.
pub fn node_of_job(job: &str) -> NodeName {
    format!("slurm-{job}").as_str().into()
}

/// What Slurm is asked for, on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AllocationSize {
    /// With the agent's own.
    pub memory_bytes: Bytes,
    pub cpus: u32,
    pub gpus: u32,
    /// Whole minutes, as Slurm counts.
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
    /// Slurm has yet to say that it has the job.
    Submitting,
    Pending,
    /// The job runs, and its agent has yet to be heard.
    Starting,
    Up,
    /// Its agent has left, or is out of touch.
    Silent,
    /// The job is being cancelled, or is ending.
    Releasing,
    Ended,
    /// It was refused, or ended before it was of any use.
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
    /// Slurm's id. The node is named `slurm-` and this.
    pub job: Option<String>,
    pub state: AllocationState,
    /// When it came into that state.
    pub changed_at: Time,
    /// Why it is pending, or why it ended.
    pub reason: Option<String>,
    pub size: AllocationSize,
    /// Where it runs.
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
    /// What waiting work is waiting for, and what has gone wrong.
    pub notice: Option<String>,
    /// Oldest first, with the last 20 that are over.
    pub allocations: Vec<AllocationStatus>,
}
