//! The runs that the shims have opened, and that have not ended.

use std::fs::{self, File, TryLockError};
use std::time::Duration;

use highwater_common::ids::RunId;
use serde::{Deserialize, Serialize};

use super::folder::{Lock, Spool, at, if_there};
use crate::failure::Failure;
use crate::shims::process::Process;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: RunId,
    /// The key of the pipeline that it was opened for.
    pub key: String,
    /// False once it has been decided that no more jobs join.
    pub is_open: bool,
    /// The host of the `sbatch` that opened it, and of its owner.
    pub host: String,
    pub owner: Option<Process>,
    /// Whether the keeper writes the run's usage to the owner's stderr.
    pub tells_owner: bool,
    pub idle: Option<Duration>,
}

impl Spool {
    pub fn run(&self, id: impl std::fmt::Display) -> Result<Option<RunRecord>, Failure> {
        let path = self.file("runs", id);
        let bytes = if_there(fs::read(&path)).map_err(at(&path))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn runs(&self) -> Result<Vec<RunRecord>, Failure> {
        self.names("runs")?.iter().filter_map(|name| self.run(name).transpose()).collect()
    }

    pub fn save_run(&self, _: &Lock, run: &RunRecord) -> Result<(), Failure> {
        let (draft, path) = (self.file(".", "run.new"), self.file("runs", run.id));
        let bytes = serde_json::to_vec(run).map_err(Failure::internal)?;
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path)).map_err(at(&path))
    }

    /// Has later jobs go to another run.
    pub fn shut_run(&self, lock: &Lock, id: RunId) -> Result<(), Failure> {
        self.run(id)?.map_or(Ok(()), |run| self.save_run(lock, &RunRecord { is_open: false, ..run }))
    }

    pub fn forget_run(&self, _: &Lock, id: RunId) {
        for folder in ["runs", "keepers"] {
            _ = fs::remove_file(self.file(folder, id));
        }
    }

    /// Returns the locked file that makes its holder the run's keeper, or `None` if the run has a keeper.
    pub fn claim_keeping(&self, id: RunId) -> Result<Option<File>, Failure> {
        let path = self.file("keepers", id);
        let file = File::create(&path).map_err(at(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(at(&path)(error)),
        }
    }
}
