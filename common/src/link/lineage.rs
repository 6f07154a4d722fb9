//! The question behind `highwater why`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Asks where files came from. All paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineageQuestion {
    pub paths: Vec<PathBuf>,
    /// A folder in or next to the run directory, for a file that lies outside that.
    pub workdir: Option<PathBuf>,
    /// How many tasks to go back from each path. With `None`, there is no limit.
    pub depth: Option<u32>,
}
