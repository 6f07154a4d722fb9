//! Callers' environments, which may hold passwords. Each is a file that goes when its run ends: a value
//! removed from sled would stay readable in its log.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use highwater_common::ids::RunId;
use highwater_common::link::Caller;

use super::StoreError;
use crate::private_file;

pub struct Callers(PathBuf);

impl Callers {
    pub fn open(directory: PathBuf) -> Result<Self, StoreError> {
        let callers = Self(directory);
        callers.attempt(std::fs::create_dir_all(&callers.0))?;
        Ok(callers)
    }

    pub fn put(&self, run: RunId, caller: &Caller) -> Result<(), StoreError> {
        let json = serde_json::to_vec(caller).map_err(StoreError::Encode)?;
        self.attempt(private_file::write(&self.path(run), &json))
    }

    pub fn get(&self, run: RunId) -> Result<Option<Caller>, StoreError> {
        match std::fs::read(self.path(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => self.attempt(read.and_then(|json| Ok(serde_json::from_slice(&json)?))),
        }
    }

    pub fn remove(&self, run: RunId) -> Result<(), StoreError> {
        match std::fs::remove_file(self.path(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => self.attempt(removed),
        }
    }

    /// Removes what a crash left behind.
    pub fn keep_only(&self, runs: impl Iterator<Item = RunId>) -> Result<(), StoreError> {
        let kept: HashSet<PathBuf> = runs.map(|run| self.path(run)).collect();
        self.attempt(self.attempt(std::fs::read_dir(&self.0))?.try_for_each(|entry| {
            let path = entry?.path();
            if kept.contains(&path) { Ok(()) } else { std::fs::remove_file(path) }
        }))
    }

    fn path(&self, run: RunId) -> PathBuf {
        self.0.join(run.to_string())
    }

    fn attempt<T>(&self, result: io::Result<T>) -> Result<T, StoreError> {
        result.map_err(|error| StoreError::io(&self.0, error))
    }
}
