//! Opens the sled database, and reads from it.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use serde::de::DeserializeOwned;

use super::originals::Originals;
use super::parts::{IN_PARTS, part_key};
use super::tally::{TALLY, Tally, checksum};
use crate::store::StoreError;
use crate::store::space::Space;
use crate::store::witness::Witness;

const CACHE_BYTES: u64 = 32 << 20;

/// The state that a writer locks while it changes the database.
#[derive(Default)]
pub struct WriteState {
    pub tally: Tally,
    pub snapshots: Vec<Weak<Originals>>,
}

pub struct Kv {
    pub(super) db: sled::Db,
    /// sled's log file, which each commit syncs. sled's own `flush` does not wait for the disk.
    pub(super) log: File,
    pub(super) path: PathBuf,
    pub space: Space,
    pub(super) write_state: Mutex<WriteState>,
    pub(super) witness: Option<Witness>,
    /// Why the database takes no more writes, once a write has failed.
    pub(super) broken: OnceLock<String>,
}

pub type Entry<T> = Result<(Vec<u8>, T), StoreError>;

/// Removes snapshot files that a crash left half written. sled would take such a file for its latest snapshot, and
/// find it corrupt.
fn remove_unfinished_snapshots(path: &Path) {
    let files = std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    for file in files.filter(|file| file.extension().is_some_and(|end| end == "generating")) {
        _ = std::fs::remove_file(file);
    }
}

/// Words an error for users. sled's own messages are debugging output.
pub fn describe(error: sled::Error) -> String {
    match error {
        sled::Error::Io(error) => error.to_string(),
        sled::Error::Corruption { .. } => "a part of its files fails its checksum, or is missing".into(),
        other => other.to_string(),
    }
}

impl Kv {
    /// `path` is a folder in a state directory. Opening changes its files, and discards everything that follows any
    /// damage.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        remove_unfinished_snapshots(path);
        let opened = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open();
        let db = opened.map_err(|error| StoreError::io(path, describe(error)))?;
        let log = File::open(path.join("db")).map_err(|error| StoreError::io(path, error))?;
        let space = Space::of(path.parent().unwrap_or(path));
        let mut kv = Self {
            db,
            log,
            path: path.into(),
            space,
            write_state: Mutex::default(),
            witness: None,
            broken: OnceLock::new(),
        };
        match kv.get(TALLY)? {
            Some(tally) => kv.write_state().tally = tally,
            None => kv.recount()?,
        }
        Ok(kv)
    }

    pub(super) fn write_state(&self) -> MutexGuard<'_, WriteState> {
        self.write_state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the tally's checksum agree with the entries that are there.
    pub fn recount(&mut self) -> Result<(), StoreError> {
        let mut sum = 0_u32;
        for entry in self.db.iter() {
            let (key, value) = entry.map_err(|error| self.failure(error))?;
            if key != TALLY {
                sum = sum.wrapping_add(checksum(&key, &value));
            }
        }
        self.write_state().tally.sum = sum;
        Ok(())
    }

    pub fn with_witness(self, witness: Witness) -> Self {
        Self { witness: Some(witness), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.db.is_empty()
    }

    pub fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.db
            .get(key)
            .map_err(|error| self.failure(error))?
            .map(|bytes| self.decode(key, &bytes))
            .transpose()
    }

    /// Scans the keys that start with `prefix` in ascending order, starting at `from`.
    pub fn scan_from<T: DeserializeOwned>(
        &self,
        prefix: &[u8],
        from: &[u8],
    ) -> impl Iterator<Item = Entry<T>> + use<'_, T> {
        self.read(self.db.range::<&[u8], _>((Bound::Included(from), Bound::Unbounded)), prefix.to_vec())
    }

    pub fn scan<T: DeserializeOwned>(&self, prefix: &[u8]) -> impl Iterator<Item = Entry<T>> + use<'_, T> {
        self.read(self.db.scan_prefix(prefix), prefix.to_vec())
    }

    /// Scans the keys that start with `prefix` in descending order. With `before`, it starts just below that key.
    pub fn scan_back<T: DeserializeOwned>(
        &self,
        prefix: &[u8],
        before: Option<&[u8]>,
    ) -> impl Iterator<Item = Entry<T>> + use<'_, T> {
        let range = before.map_or_else(|| self.db.scan_prefix(prefix), |before| self.db.range(..before));
        self.read(range.rev(), prefix.to_vec())
    }

    fn read<T: DeserializeOwned>(
        &self,
        entries: impl Iterator<Item = sled::Result<(sled::IVec, sled::IVec)>>,
        prefix: Vec<u8>,
    ) -> impl Iterator<Item = Entry<T>> {
        let within =
            entries.take_while(move |entry| entry.as_ref().map_or(true, |(key, _)| key.starts_with(&prefix)));
        within.map(|entry| {
            let (key, bytes) = entry.map_err(|error| self.failure(error))?;
            Ok((key.to_vec(), self.decode(&key, &bytes)?))
        })
    }

    fn decode<T: DeserializeOwned>(&self, key: &[u8], bytes: &[u8]) -> Result<T, StoreError> {
        let json = self.join(key, bytes, |part| self.db.get(part))?;
        serde_json::from_slice(&json).map_err(|source| self.damage(key, source))
    }

    /// Returns the JSON stored under `key`, whose value is `bytes`. A value in parts is put together with `get`.
    pub(super) fn join<'a>(
        &self,
        key: &[u8],
        bytes: &'a [u8],
        get: impl Fn(&[u8]) -> sled::Result<Option<sled::IVec>>,
    ) -> Result<Cow<'a, [u8]>, StoreError> {
        let Some(count) = bytes.strip_prefix(&[IN_PARTS]) else { return Ok(bytes.into()) };
        let mut whole = Vec::new();
        for part in 0..serde_json::from_slice(count).map_err(|source| self.damage(key, source))? {
            let bytes = get(&part_key(key, part)).map_err(|error| self.failure(error))?;
            whole.extend_from_slice(&bytes.unwrap_or_default());
        }
        Ok(whole.into())
    }

    fn damage(&self, key: &[u8], source: serde_json::Error) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), key: key.escape_ascii().to_string(), source }
    }

    pub(super) fn failure(&self, error: sled::Error) -> StoreError {
        StoreError::io(&self.path, describe(error))
    }
}
