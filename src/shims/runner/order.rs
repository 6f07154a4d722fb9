//! What `sbatch` tells the runner. It travels in the job's command line, with the script.

use std::path::PathBuf;
use std::time::Duration;

use highwater_common::sizing::is_default;
use highwater_common::text::OsText;
use serde::{Deserialize, Serialize};

use super::reset::Reset;
use super::streams::Streams;

/// The first argument that makes this program a runner.
pub const RUNNER: &str = "batch-script";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Order {
    /// Holds a script that is too long for the command line.
    #[serde(skip_serializing_if = "is_default")]
    pub script_file: Option<PathBuf>,
    pub umask: u32,
    /// The user's own `TMPDIR`.
    #[serde(skip_serializing_if = "is_default")]
    pub tmpdir: Option<OsText>,
    /// Set if the paths depend on the node. Otherwise the node has already opened the files.
    #[serde(skip_serializing_if = "is_default")]
    pub streams: Option<Streams>,
    #[serde(skip_serializing_if = "is_default")]
    pub time_limit: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub notice: Option<Notice>,
    #[serde(skip_serializing_if = "is_default")]
    pub reset: Reset,
    /// The script seems to add to files.
    #[serde(skip_serializing_if = "is_default")]
    pub may_append: bool,
}

/// The value of `--signal`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub signal: i32,
    pub before_limit: Duration,
    /// Whether the script gets the signal. Otherwise the programs that it starts with `srun` do.
    pub is_for_script: bool,
}

impl Order {
    /// Returns the job's command. `/proc/self/exe` is the node's own Highwater, wherever that is installed. The script
    /// is an argument, so that the node sees what it says about Java.
    pub fn command(&self, script: OsText, arguments: &[OsText]) -> Result<Vec<OsText>, serde_json::Error> {
        let start = ["/proc/self/exe".into(), RUNNER.into(), serde_json::to_string(self)?.into(), script];
        Ok(start.into_iter().chain(arguments.iter().cloned()).collect())
    }
}
