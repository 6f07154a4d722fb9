//! The environments of the commands that submitted runs. Each is a private file that stays for as long as its run
//! can be retried. They may hold passwords, and a value that is removed from sled stays readable in its log.

use std::io;
use std::path::PathBuf;

use highwater_common::api::RunState;
use highwater_common::ids::RunId;
use highwater_common::link::Caller;
use highwater_scheduler::records::{EnvironmentSource, RunRecord};

use super::StoreError;
use crate::private_file;

/// Returns true if an ended run has anything to retry, or could come to have by losing an output.
pub fn may_be_retried(run: &RunRecord) -> bool {
    run.open.is_none() && (run.state != RunState::Succeeded || run.counts.failed > 0 || run.moves_files())
}

/// Whether the run still needs its caller's file. A local `exec` brings its caller again with each retry.
pub fn is_kept(run: &RunRecord) -> bool {
    !run.state.has_ended() || (may_be_retried(run) && run.environment == Some(EnvironmentSource::Caller))
}

pub struct CallerFiles(PathBuf);

impl CallerFiles {
    pub fn open(directory: PathBuf) -> Result<Self, StoreError> {
        let callers = Self(directory);
        callers.with_path(std::fs::create_dir_all(&callers.0))?;
        Ok(callers)
    }

    pub fn put(&self, run: RunId, caller: &Caller) -> Result<(), StoreError> {
        let json = serde_json::to_vec(caller).map_err(StoreError::Encode)?;
        self.with_path(private_file::write(&self.path(run), &json))
    }

    pub fn get(&self, run: RunId) -> Result<Option<Caller>, StoreError> {
        match std::fs::read(self.path(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => self.with_path(read.and_then(|json| Ok(serde_json::from_slice(&json)?))),
        }
    }

    pub fn remove(&self, run: RunId) -> Result<(), StoreError> {
        match std::fs::remove_file(self.path(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => self.with_path(removed),
        }
    }

    /// Removes the files that no run needs, which a crash may have left behind.
    pub fn keep_only(&self, is_needed: impl Fn(RunId) -> Result<bool, StoreError>) -> Result<(), StoreError> {
        for entry in self.with_path(std::fs::read_dir(&self.0))? {
            let entry = self.with_path(entry)?;
            let run = entry.file_name().to_str().and_then(|name| name.parse().ok()).map(RunId);
            if !run.map_or(Ok(false), &is_needed)? {
                self.with_path(std::fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    fn path(&self, run: RunId) -> PathBuf {
        self.0.join(run.to_string())
    }

    fn with_path<T>(&self, result: io::Result<T>) -> Result<T, StoreError> {
        result.map_err(|error| StoreError::io(&self.0, error))
    }
}
