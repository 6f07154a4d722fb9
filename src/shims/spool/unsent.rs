//! The jobs that the coordinator does not have yet.
//!
//! Every batch is here for a moment, so that the keeper can send it if `sbatch` is killed. A batch stays here while
//! it waits for something that the coordinator cannot wait for, such as a time or a job of another run.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use highwater_common::api::Job;
use highwater_common::text::OsText;
use serde::{Deserialize, Serialize};

use super::folder::{Spool, at, if_there};
use crate::failure::Failure;

#[derive(Serialize, Deserialize)]
pub struct Unsent {
    /// The variables that all the jobs have, besides their own.
    pub environment: BTreeMap<String, OsText>,
    /// By position, and without their `after`.
    pub jobs: Vec<Job>,
}

/// The locked file of an [`Unsent`]. Only its holder may send those jobs or end them.
pub struct UnsentFile {
    file: File,
    path: PathBuf,
}

impl UnsentFile {
    pub fn read(&mut self) -> Result<Unsent, Failure> {
        let mut bytes = Vec::new();
        self.file.rewind().and_then(|()| self.file.read_to_end(&mut bytes)).map_err(at(&self.path))?;
        serde_json::from_slice(&bytes).map_err(|error| Failure::file(&self.path, error))
    }

    /// Makes the file outlast a crash, and lets others take it.
    pub fn leave(self) -> Result<(), Failure> {
        self.file.sync_data().map_err(at(&self.path))
    }

    pub fn remove(self) -> Result<(), Failure> {
        if_there(fs::remove_file(&self.path)).map(drop).map_err(at(&self.path))
    }
}

impl Spool {
    pub fn add_unsent(&self, id: u64, unsent: &Unsent) -> Result<UnsentFile, Failure> {
        let (path, bytes) = (self.file("unsent", id), serde_json::to_vec(unsent).map_err(Failure::internal)?);
        let mut file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .map_err(at(&path))?;
        file.lock().and_then(|()| file.write_all(&bytes)).map_err(at(&path))?;
        Ok(UnsentFile { file, path })
    }

    pub fn is_unsent(&self, id: u64) -> bool {
        self.file("unsent", id).exists()
    }

    pub fn all_unsent(&self) -> Result<Vec<u64>, Failure> {
        Ok(self.names("unsent")?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Returns `None` if the batch has been sent. If another process holds the file, this waits for it when `waits`
    /// is set, and otherwise returns `None` too.
    pub fn take_unsent(&self, id: u64, waits: bool) -> Result<Option<UnsentFile>, Failure> {
        let path = self.file("unsent", id);
        let opened = if_there(File::options().read(true).write(true).open(&path));
        let Some(file) = opened.map_err(at(&path))? else { return Ok(None) };
        match if waits { file.lock().map_err(TryLockError::Error) } else { file.try_lock() } {
            Ok(()) => Ok(path.exists().then_some(UnsentFile { file, path })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(at(&path)(error)),
        }
    }

    pub fn is_held(&self, id: u64) -> bool {
        self.file("held", id).exists()
    }

    pub fn set_held(&self, id: u64, is_held: bool) -> Result<(), Failure> {
        let path = self.file("held", id);
        let outcome =
            if is_held { File::create(&path).map(drop) } else { if_there(fs::remove_file(&path)).map(drop) };
        outcome.map_err(at(&path))
    }
}
