//! The store's errors. Each message says what the operator can do.

use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;
use highwater_common::units::Bytes;

use super::format::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: String },
    #[error("the store in {path} is damaged at the key {key}: {source}")]
    Damaged { path: PathBuf, key: String, source: serde_json::Error },
    #[error("the store has no workflow for the run {0}")]
    NoWorkflow(RunId),
    #[error("the run {0} has just been removed, because it ended longer ago than --keep-runs")]
    Expired(RunId),
    #[error("a record cannot be written as JSON: {0}")]
    Encode(serde_json::Error),
    #[error(
        "the store in {path} has format {found}, but this Highwater reads only up to {FORMAT}. Use a newer Highwater"
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{0} holds a database that is not Highwater's. Choose another state directory")]
    Foreign(PathBuf),
    #[error(
        "the store in {0} is damaged: {1}. Move the folder `store` away and use `highwater restore FILE`, or keep \
         what is left with `highwater restore --accept-loss --state-dir {0}`"
    )]
    Incomplete(PathBuf, String),
    #[error(
        "the store in {0} is damaged: {1}. Move the folder `store` away and use `highwater restore FILE`, or move \
         `store.witness` away as well to start with nothing"
    )]
    Unreadable(PathBuf, String),
    #[error(
        "the coordinator's disk is full: it has {free} free, and needs {needed}. Free some space on the file \
         system of its state directory"
    )]
    Full { free: Bytes, needed: Bytes },
    #[error("the store takes no more writes: {0}. Mend that, and restart the coordinator")]
    Broken(String),
}

impl StoreError {
    pub fn io(path: &Path, cause: impl ToString) -> Self {
        Self::Io { path: path.into(), cause: cause.to_string() }
    }
}
