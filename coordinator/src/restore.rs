//! Recovers from a damaged store while no coordinator runs, either from a backup or from what is left of the store.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};

use crate::start_error::StartError;
use crate::state_lock::{LOCK_FILE, lock_state_dir};
use crate::store::{self, BackupError, Contents, Loss};

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("cannot restore {0}: {1}")]
    Backup(PathBuf, BackupError),
    #[error("{0} has a store already. Move its folder `store` away, or choose another --state-dir")]
    Occupied(PathBuf),
    #[error("{0} has no store. Name a coordinator's state directory, or restore a backup")]
    NoStore(PathBuf),
    #[error(transparent)]
    StateDir(#[from] StartError),
}

pub fn restore(backup: &Path, state_dir: &Path) -> Result<Contents, RestoreError> {
    let refused = |error| RestoreError::Backup(backup.into(), error);
    let require_vacancy =
        || if store::exists(state_dir) { Err(RestoreError::Occupied(state_dir.into())) } else { Ok(()) };
    require_vacancy()?;
    let mut input = BufReader::new(File::open(backup).map_err(|error| refused(error.into()))?);
    let contents = store::verify_backup(&mut input).map_err(refused)?;
    input.rewind().map_err(|error| refused(error.into()))?;

    let is_new = !state_dir.exists();
    let _lock = lock_state_dir(state_dir)?;
    require_vacancy()?;
    let restored = store::restore(input, state_dir);
    if restored.is_err() && is_new {
        _ = std::fs::remove_file(state_dir.join(LOCK_FILE)).and_then(|()| std::fs::remove_dir(state_dir));
    }
    restored.map(|()| contents).map_err(refused)
}

/// Allows a store that has lost writes to be opened again. Returns `None` if it has lost nothing.
pub fn accept_loss(state_dir: &Path) -> Result<Option<Loss>, RestoreError> {
    if !store::exists(state_dir) {
        return Err(RestoreError::NoStore(state_dir.into()));
    }
    let _lock = lock_state_dir(state_dir)?;
    Ok(store::accept_loss(state_dir).map_err(StartError::Store)?)
}
