//! The lock that keeps two coordinators from using one state directory.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::start_error::StartError;
use crate::store;

pub const LOCK_FILE: &str = "coordinator.lock";

/// Creates the directory if it is missing. The lock is held until the returned file is dropped.
pub fn lock_state_dir(directory: &Path) -> Result<File, StartError> {
    let path = directory.join(LOCK_FILE);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    let lock = made
        .and_then(|()| File::create(&path))
        .map_err(|source| StartError::File { path: directory.into(), source })?;
    match lock.try_lock() {
        // A coordinator that is exiting releases its database a moment after it releases this lock.
        Ok(()) if store::is_open_elsewhere(directory) => Err(StartError::InUse(directory.into())),
        Ok(()) => Ok(lock),
        Err(std::fs::TryLockError::WouldBlock) => Err(StartError::InUse(directory.into())),
        Err(std::fs::TryLockError::Error(source)) => Err(StartError::File { path, source }),
    }
}
