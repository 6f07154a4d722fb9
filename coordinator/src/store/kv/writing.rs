//! Writes. Each one updates a tally of the whole store, by which a later reading knows that nothing is missing.

use std::collections::BTreeMap;
use std::sync::Weak;

use serde::Serialize;

use super::database::{Kv, in_words};
use super::parts::{PARTS, entries};
use super::tally::{TALLY, Tally, checksum};
use crate::store::witness::Testimony;
use crate::store::{StoreError, files};

/// How many parts of a large value are written while other writers wait.
const PARTS_AT_ONCE: usize = 32;

/// Changes that take effect together or not at all.
#[derive(Default)]
pub struct Batch(BTreeMap<Vec<u8>, Option<Vec<u8>>>);

impl Batch {
    pub fn put(&mut self, key: Vec<u8>, value: &impl Serialize) -> Result<(), StoreError> {
        self.put_json(key, serde_json::to_vec(value).map_err(StoreError::Encode)?);
        Ok(())
    }

    pub fn put_json(&mut self, key: Vec<u8>, json: Vec<u8>) {
        self.0.extend(entries(key, json).map(|(key, bytes)| (key, Some(bytes))));
    }

    /// Of a value too small to be in parts.
    pub fn remove(&mut self, key: Vec<u8>) {
        self.0.insert(key, None);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn changes(&self) -> usize {
        self.0.len()
    }

    /// In bytes.
    pub fn length(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum()
    }
}

impl Kv {
    /// How many writes there have ever been.
    pub fn writes(&self) -> u64 {
        self.head().tally.writes
    }

    /// Writes new work of any size part by part, without holding up other writers. It reads as absent until
    /// all of it is there, and is on disk after the next commit.
    pub fn put(&self, key: Vec<u8>, value: &impl Serialize) -> Result<(), StoreError> {
        let json = serde_json::to_vec(value).map_err(StoreError::Encode)?;
        self.space.for_new_work(json.len())?;
        let mut entries = entries(key, json).map(|(key, bytes)| (key, Some(bytes))).peekable();
        while entries.peek().is_some() {
            self.apply(Batch(entries.by_ref().take(PARTS_AT_ONCE).collect()))?;
        }
        Ok(())
    }

    /// Adds to `batch` the removal of all that is under `prefix`.
    pub fn remove_all(&self, batch: &mut Batch, prefix: &[u8]) -> Result<(), StoreError> {
        batch.remove(prefix.into());
        self.remove_some(batch, prefix, usize::MAX)
    }

    /// For a key that ends in a name, and so may be the start of others. The numbers of its parts start with a NUL,
    /// which no name holds.
    pub fn remove_named(&self, batch: &mut Batch, key: &[u8]) -> Result<(), StoreError> {
        batch.remove(key.into());
        self.remove_some(batch, &[key, b"\0"].concat(), usize::MAX)
    }

    /// Like [`Self::remove_all`], until the batch has `most` changes.
    pub fn remove_some(&self, batch: &mut Batch, prefix: &[u8], most: usize) -> Result<(), StoreError> {
        let keys =
            self.db.scan_prefix(prefix).keys().chain(self.db.scan_prefix([PARTS, prefix].concat()).keys());
        for key in keys.take(most.saturating_sub(batch.0.len())) {
            batch.remove(key.map_err(|error| self.failure(error))?.to_vec());
        }
        Ok(())
    }

    /// Returns when the batch, and all that was written before it, is on disk.
    pub fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        let writes = self.apply(batch)?;
        self.flush()?;
        self.testify(|testimony| testimony.writes = testimony.writes.max(writes))
    }

    /// Does not wait for the disk. Gives the number of this write.
    pub fn apply(&self, batch: Batch) -> Result<u64, StoreError> {
        self.require_unbroken()?;
        self.space.for_write(batch.length())?;
        let mut head = self.head();
        head.snapshots.retain(|originals| originals.strong_count() > 0);
        let (Tally { writes, mut sum }, mut changes) = (head.tally, sled::Batch::default());
        for (key, value) in batch.0 {
            let old = self.db.get(&key).map_err(|error| self.write_failed(error))?;
            if old.as_deref() == value.as_deref() {
                continue;
            }
            let of = |value: Option<&[u8]>| value.map_or(0, |value| checksum(&key, value));
            sum = sum.wrapping_sub(of(old.as_deref())).wrapping_add(of(value.as_deref()));
            head.snapshots.iter().filter_map(Weak::upgrade).for_each(|originals| originals.keep(&key, &old));
            match value {
                Some(value) => changes.insert(key, value),
                None => changes.remove(key),
            }
        }
        let tally = Tally { writes: writes + 1, sum };
        changes.insert(TALLY, serde_json::to_vec(&tally).map_err(StoreError::Encode)?);
        self.db.apply_batch(changes).map_err(|error| self.write_failed(error))?;
        head.tally = tally;
        Ok(tally.writes)
    }

    fn flush(&self) -> Result<(), StoreError> {
        self.db.flush().map_err(|error| self.write_failed(error))?;
        self.log.sync_data().map_err(|error| self.break_down(error))
    }

    pub fn testify(&self, change: impl FnOnce(&mut Testimony)) -> Result<(), StoreError> {
        self.witness
            .as_ref()
            .map_or(Ok(()), |witness| witness.amend(change))
            .map_err(|error| self.break_down(error))
    }

    pub fn sync_witness(&self) -> Result<(), StoreError> {
        self.witness.iter().try_for_each(|witness| witness.sync())
    }

    /// Gives the witness the checksum of the files as they are now.
    pub fn seal(&self) -> Result<(), StoreError> {
        self.require_unbroken()?;
        let _still = self.head();
        self.flush()?;
        let seal = files::checksum(&self.path).map_err(|error| StoreError::io(&self.path, error))?;
        self.testify(|testimony| testimony.seal = Some(seal))
    }

    /// Ends all writing. sled does not get over a failed write, and a sync that follows a failed one may report
    /// success for pages that the kernel has dropped.
    pub fn break_down(&self, cause: impl ToString) -> StoreError {
        StoreError::Broken(self.broken.get_or_init(|| cause.to_string()).clone())
    }

    fn write_failed(&self, error: sled::Error) -> StoreError {
        self.break_down(in_words(error))
    }

    pub fn require_unbroken(&self) -> Result<(), StoreError> {
        self.broken.get().map_or(Ok(()), |cause| Err(StoreError::Broken(cause.clone())))
    }
}
