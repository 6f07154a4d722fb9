//! What `sbatch` knows of a job, and what is worked out from that.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use highwater_common::units::Bytes;

use super::marker::Marker;
use crate::shims::process::Process;
use crate::shims::runner::Reset;

/// How long the run of an engine whose process is not known stays open without a job.
pub const ENGINE_IDLE: Duration = Duration::from_secs(60);

pub struct Submitted<'a> {
    pub script: &'a [u8],
    /// The script's absolute path. It is `None` for `--wrap` and for a script on stdin.
    pub file: Option<&'a Path>,
    pub wrapped: Option<&'a str>,
    pub arguments: &'a [OsString],
    /// The value of `--job-name`.
    pub name: Option<&'a str>,
    pub submit_dir: &'a Path,
    pub workdir: &'a Path,
    /// The pattern of `--output`.
    pub output: Option<&'a str>,
    /// The indices of an array.
    pub indices: Option<&'a [u32]>,
    /// False under `--no-requeue`.
    pub may_requeue: bool,
}

pub struct Pipeline {
    pub name: String,
    /// Jobs with the same key share a run for as long as that is open.
    pub key: String,
    pub folder: PathBuf,
    pub has_engine: bool,
    /// The run's jobs end when this process does.
    pub owner: Option<Process>,
    /// The run closes when it has had no unfinished job for this long.
    pub idle: Option<Duration>,
}

pub struct Origin {
    pub pipeline: Pipeline,
    pub rule: String,
    /// Tells the job from others of its rule, as a sample's name or a shard's number does.
    pub tag: Option<String>,
    pub may_restart: bool,
    /// One for all the elements of an array, or else one for each.
    pub work: Vec<Work>,
}

#[derive(Default)]
pub struct Work {
    pub script: Vec<u8>,
    /// The working directory and the log, where they are not those that `sbatch` was given.
    pub place: Option<(PathBuf, PathBuf)>,
    /// Only the size is passed on. A job is not restarted once a declared input has changed, and a word that looks
    /// like an input may be an output.
    pub input_bytes: Option<Bytes>,
    pub reset: Reset,
    pub marker: Option<Marker>,
}

pub fn last_name(path: &Path) -> String {
    path.file_name().map_or("root".into(), |name| name.to_string_lossy().into_owned())
}
