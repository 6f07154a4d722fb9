//! Nodes on demand from Slurm: the coordinator submits jobs that run agents while work waits.

mod commands;
mod driver;
mod fleet;
mod folder;
mod queue;
mod sizing;
mod submission;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use highwater_common::api::{AllocationList, AllocationStatus};
use highwater_common::ids::{AttemptId, NodeName};
use uuid::Uuid;

use self::folder::Folder;

pub use commands::time_left_of_job;
pub use driver::{Driver, Surroundings};
pub use fleet::Limits as SlurmLimits;
pub use sizing::{LEAST_MEMORY as LEAST_ALLOCATION, supply};
pub use submission::check_argument as check_sbatch_argument;

const JOB_PREFIX: &str = "highwater-";
const JOB_DIGITS: usize = 12;

/// Gives the offset and the bytes of the next piece of an attempt's log, from an agent's state directory.
pub type LogReader = fn(&Path, AttemptId, u64) -> (u64, Vec<u8>);

#[derive(Clone, Debug)]
pub struct SlurmConfig {
    pub limits: SlurmLimits,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub gpu_type: Option<String>,
    /// Further arguments for `sbatch`, and for the agent.
    pub arguments: Vec<String>,
    pub agent_arguments: Vec<String>,
    /// These two are absolute, and the same on every host.
    pub program: PathBuf,
    pub folder: PathBuf,
    /// How agents reach the coordinator. `None` is by the address that it listens on.
    pub url: Option<String>,
    pub read_log: LogReader,
}

/// A job is this coordinator's if it has a name that this coordinator has made.
fn new_job_name() -> String {
    format!("{JOB_PREFIX}{}", &Uuid::new_v4().simple().to_string()[..JOB_DIGITS])
}

fn is_job_name(name: &str) -> bool {
    let is_random =
        |digits: &str| digits.len() == JOB_DIGITS && digits.bytes().all(|it| it.is_ascii_hexdigit());
    name.strip_prefix(JOB_PREFIX).is_some_and(is_random)
}

#[derive(Default)]
struct Posted {
    list: AllocationList,
    /// The allocations that are not over, by the hashes of their tokens.
    by_token: HashMap<String, AllocationStatus>,
}

/// What the API knows of allocations.
#[derive(Default)]
pub struct Board {
    posted: RwLock<Posted>,
    logs: Option<(Folder, LogReader)>,
}

impl Board {
    pub fn new(config: Option<&SlurmConfig>) -> Self {
        Self {
            logs: config.map(|config| (Folder(config.folder.clone()), config.read_log)),
            ..Self::default()
        }
    }

    fn read(&self) -> RwLockReadGuard<'_, Posted> {
        self.posted.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn post(&self, posted: Posted) {
        *self.posted.write().unwrap_or_else(PoisonError::into_inner) = posted;
    }

    pub fn list(&self) -> AllocationList {
        self.read().list.clone()
    }

    pub fn with_token_hash(&self, hash: &str) -> Option<AllocationStatus> {
        self.read().by_token.get(hash).cloned()
    }

    pub fn has_node(&self, node: &NodeName) -> bool {
        self.read().by_token.values().any(|allocation| allocation.node().as_ref() == Some(node))
    }

    /// Reads from a log that the node of an ended allocation has left. It may block.
    pub fn read_log(&self, node: &NodeName, attempt: AttemptId, offset: u64) -> Option<(u64, Vec<u8>)> {
        let (folder, read) = self.logs.as_ref()?;
        Some(read(&folder::agent_state(&folder.of(node.as_str())), attempt, offset))
            .filter(|(_, bytes)| !bytes.is_empty())
    }
}
