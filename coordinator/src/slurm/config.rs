//! The operator's settings for Slurm allocations.

use std::path::{Path, PathBuf};

use highwater_common::ids::AttemptId;
use highwater_common::link::{FolderAnswer, FolderRequest};

use super::allocations::Limits;

/// Reads the next piece of an attempt's log from an agent's state directory, and returns its offset and bytes.
pub type LogReader = fn(&Path, AttemptId, u64) -> (u64, Vec<u8>);
/// Carries out a request about the run folders in an agent's state directory.
pub type FolderServer = fn(&Path, &FolderRequest) -> FolderAnswer;

#[derive(Clone, Debug)]
pub struct SlurmConfig {
    pub limits: Limits,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub gpu_type: Option<String>,
    /// Further arguments for `sbatch`, and for the agent.
    pub arguments: Vec<String>,
    pub agent_arguments: Vec<String>,
    /// `program` and `folder` are absolute paths, and the same on every host.
    pub program: PathBuf,
    pub folder: PathBuf,
    /// The address at which agents reach the coordinator. With `None`, it is derived from the address that the
    /// coordinator listens on.
    pub url: Option<String>,
    pub read_log: LogReader,
    pub serve_folders: FolderServer,
}
