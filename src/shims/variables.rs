//! The variables by which the shims tell a job, and the shims that it calls, where they are.

use std::path::PathBuf;

use nix::unistd::{User, getuid};

/// The id of the run that the job is in.
pub const RUN: &str = "HIGHWATER_SHIM_RUN";
/// The folder that holds the job's script for as long as its attempt lasts.
pub const FOLDER: &str = "HIGHWATER_SHIM_FOLDER";
/// The signal that the job's steps get before its time is up, as JSON.
pub const WARNING: &str = "HIGHWATER_SHIM_WARNING";
/// The folder of the `highwater shims run` that this process is under.
pub const SESSION: &str = "HIGHWATER_SHIM_SESSION";
/// The user's own choice of the pipeline's name.
pub const PIPELINE: &str = "HIGHWATER_PIPELINE";

pub fn text(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Returns the name of the user that this process runs as, or the user's number if it has no name.
pub fn user_name() -> String {
    User::from_uid(getuid()).ok().flatten().map_or_else(|| getuid().to_string(), |user| user.name)
}
