//! Ordered keys and JSON values on sled, with commits that really reach the disk.

use std::fs::File;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StoreError;

/// sled moves a page of more than about 128 KiB to a blob file, which it never syncs. A page holds some
/// sixteen values, so larger values than this are stored in parts.
const PART_BYTES: usize = 3 << 10;
/// Starts a value that stands for its parts, and is followed by their number. No JSON starts with it.
const IN_PARTS: u8 = 0;
const CACHE_BYTES: u64 = 32 << 20;

pub struct Kv {
    db: sled::Db,
    /// sled's `flush` hands its log to the kernel, but does not wait for the disk.
    log: File,
    path: PathBuf,
}

/// Changes that take effect together or not at all.
#[derive(Default)]
pub struct Batch(sled::Batch);

type RawEntry = (Vec<u8>, Vec<u8>);
pub type Entry<T> = Result<(Vec<u8>, T), StoreError>;

fn part_key(key: &[u8], part: usize) -> Vec<u8> {
    [b"~", key, &(part as u64).to_be_bytes()].concat()
}

/// The keys and values that hold `value`, with the one under `key` itself last.
fn entries(key: Vec<u8>, value: &impl Serialize) -> Result<Vec<RawEntry>, StoreError> {
    let json = serde_json::to_vec(value).map_err(StoreError::Encode)?;
    if json.len() <= PART_BYTES {
        return Ok(vec![(key, json)]);
    }
    let parts = json.chunks(PART_BYTES).enumerate();
    let mut entries: Vec<_> = parts.map(|(part, bytes)| (part_key(&key, part), bytes.to_vec())).collect();
    entries.push((key, [&[IN_PARTS], entries.len().to_string().as_bytes()].concat()));
    Ok(entries)
}

impl Batch {
    pub fn put(&mut self, key: Vec<u8>, value: &impl Serialize) -> Result<(), StoreError> {
        entries(key, value)?.into_iter().for_each(|(key, bytes)| self.0.insert(key, bytes));
        Ok(())
    }
}

impl Kv {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let opened = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open();
        let db = opened.map_err(|error| failure(path, error))?;
        let log = File::open(path.join("db")).map_err(|error| failure(path, error))?;
        Ok(Self { db, log, path: path.into() })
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

    /// In order of key, from `from` on, as long as keys start with `prefix`.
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

    /// In falling order of key, from just below `before`, or else from the end of `prefix`.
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
        let damaged = |source| StoreError::Damaged {
            path: self.path.clone(),
            key: key.escape_ascii().to_string(),
            source,
        };
        let Some(count) = bytes.strip_prefix(&[IN_PARTS]) else {
            return serde_json::from_slice(bytes).map_err(damaged);
        };
        let mut whole = Vec::new();
        for part in 0..serde_json::from_slice(count).map_err(damaged)? {
            let bytes = self.db.get(part_key(key, part)).map_err(|error| self.failure(error))?;
            whole.extend_from_slice(&bytes.unwrap_or_default());
        }
        serde_json::from_slice(&whole).map_err(damaged)
    }

    /// Writes a value of any size part by part, without holding up other writers. It reads as absent until
    /// all of it is there, and is on disk after the next commit.
    pub fn put(&self, key: Vec<u8>, value: &impl Serialize) -> Result<(), StoreError> {
        let written = entries(key, value)?
            .into_iter()
            .try_for_each(|(key, bytes)| self.db.insert(key, bytes).map(drop));
        written.map_err(|error| self.failure(error))
    }

    /// Adds to `batch` the removal of all that is under `prefix`.
    pub fn remove_all(&self, batch: &mut Batch, prefix: &[u8]) -> Result<(), StoreError> {
        batch.0.remove(prefix);
        for key in
            self.db.scan_prefix(prefix).keys().chain(self.db.scan_prefix([b"~", prefix].concat()).keys())
        {
            batch.0.remove(key.map_err(|error| self.failure(error))?);
        }
        Ok(())
    }

    /// Returns when the batch, and all that was written before it, is on disk.
    pub fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        self.db.apply_batch(batch.0).and_then(|()| self.db.flush()).map_err(|error| self.failure(error))?;
        self.log.sync_data().map_err(|error| self.failure(error))
    }

    fn failure(&self, error: impl ToString) -> StoreError {
        failure(&self.path, error)
    }
}

fn failure(path: &Path, error: impl ToString) -> StoreError {
    StoreError::Io { path: path.into(), cause: error.to_string() }
}
