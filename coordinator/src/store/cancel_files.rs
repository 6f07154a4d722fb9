//! Records cancels that arrive while the store cannot be written, so that a run stays cancelled after a crash. Each
//! is an empty file, which fits even on a full disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;

use super::StoreError;

pub struct CancelFiles(PathBuf);

impl CancelFiles {
    /// The files are in the state directory itself, since a new folder would need room.
    pub fn of(state_dir: &Path) -> Self {
        Self(state_dir.into())
    }

    /// Returns when the cancel is on disk.
    pub fn note(&self, run: RunId) -> Result<(), StoreError> {
        let noted = File::create(self.path(run)).and_then(|_| self.sync());
        noted.map_err(|error| StoreError::io(&self.0, error))
    }

    pub fn has(&self, run: RunId) -> bool {
        self.path(run).exists()
    }

    /// Call this once the run's end is in the store.
    pub fn remove(&self, run: RunId) -> Result<(), StoreError> {
        match fs::remove_file(self.path(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| self.sync()).map_err(|error| StoreError::io(&self.0, error)),
        }
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    fn path(&self, run: RunId) -> PathBuf {
        self.0.join(format!("cancelled-{run}"))
    }
}
