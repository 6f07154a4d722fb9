//! Builds a store from a backup. It is built in a temporary folder and then renamed, so it appears whole or not at
//! all.

use std::io::BufRead;
use std::path::Path;

use super::backup::{self, BackupError};
use super::files::{self, TemporaryFolder};
use super::format::FOLDER;
use super::kv::{Batch, Kv};
use super::{StoreError, opening};

const BYTES_AT_ONCE: usize = 256 << 10;

pub fn exists(state_dir: &Path) -> bool {
    state_dir.join(FOLDER).exists()
}

pub fn restore(input: impl BufRead, state_dir: &Path) -> Result<(), BackupError> {
    let failed = |error| StoreError::io(state_dir, error);
    let draft = TemporaryFolder::new(state_dir.join("store.draft")).map_err(failed)?;
    let (kv, mut batch, mut length) = (Kv::open(&draft.0)?, Batch::default(), 0);
    backup::read(input, |key, json| {
        length += key.len() + json.len();
        batch.put_json(key, json.into());
        if length >= BYTES_AT_ONCE {
            length = 0;
            kv.apply(std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    kv.apply(batch)?;
    opening::mark_rewound(state_dir, &kv)?;
    drop(kv);
    let placed = files::sync_names(&draft.0).and_then(|()| std::fs::rename(&draft.0, state_dir.join(FOLDER)));
    Ok(placed.and_then(|()| files::sync_names(state_dir)).map_err(failed)?)
}
