//! Writes and removes entries. Each write also updates the tally.

use std::collections::BTreeMap;
use std::sync::Weak;

use serde::Serialize;

use super::database::{Kv, describe};
use super::parts::{PARTS, entries};
use super::tally::{TALLY, Tally, checksum};
use crate::store::witness::WitnessRecord;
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

    /// Removes one key. Its value must be too small to be stored in parts.
    pub fn remove(&mut self, key: Vec<u8>) {
        self.0.insert(key, None);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn changes(&self) -> usize {
        self.0.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum()
    }
}

impl Kv {
    /// How many writes there have ever been.
    pub fn writes(&self) -> u64 {
        self.write_state().tally.writes
    }

    /// Writes a value of any size a few parts at a time, so that other writers are not held up. The key reads as
    /// absent until all parts are there, and is on disk after the next commit.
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

    /// Adds to `batch` the removal of a key that ends in a name, and of its parts. Keys with longer names stay: a
    /// part's number starts with a NUL, which no name holds.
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
        self.update_witness(|record| record.writes = record.writes.max(writes))
    }

    /// Applies the batch without waiting for the disk, and returns the number of this write.
    pub fn apply(&self, batch: Batch) -> Result<u64, StoreError> {
        self.require_writable()?;
        self.space.for_write(batch.size_bytes())?;
        let mut write_state = self.write_state();
        write_state.snapshots.retain(|originals| originals.strong_count() > 0);
        let (Tally { writes, mut sum }, mut changes) = (write_state.tally, sled::Batch::default());
        for (key, value) in batch.0 {
            let old = self.db.get(&key).map_err(|error| self.write_failed(error))?;
            if old.as_deref() == value.as_deref() {
                continue;
            }
            let of = |value: Option<&[u8]>| value.map_or(0, |value| checksum(&key, value));
            sum = sum.wrapping_sub(of(old.as_deref())).wrapping_add(of(value.as_deref()));
            for originals in write_state.snapshots.iter().filter_map(Weak::upgrade) {
                originals.keep(&key, &old);
            }
            match value {
                Some(value) => changes.insert(key, value),
                None => changes.remove(key),
            }
        }
        let tally = Tally { writes: writes + 1, sum };
        changes.insert(TALLY, serde_json::to_vec(&tally).map_err(StoreError::Encode)?);
        self.db.apply_batch(changes).map_err(|error| self.write_failed(error))?;
        write_state.tally = tally;
        Ok(tally.writes)
    }

    fn flush(&self) -> Result<(), StoreError> {
        self.db.flush().map_err(|error| self.write_failed(error))?;
        self.log.sync_data().map_err(|error| self.stop_writes(error))
    }

    pub fn update_witness(&self, change: impl FnOnce(&mut WitnessRecord)) -> Result<(), StoreError> {
        let Some(witness) = &self.witness else { return Ok(()) };
        witness.update(change).map_err(|error| self.stop_writes(error))
    }

    pub fn sync_witness(&self) -> Result<(), StoreError> {
        let Some(witness) = &self.witness else { return Ok(()) };
        witness.sync()
    }

    /// Records the checksum of the database's files in the witness file. Call this at a clean shutdown.
    pub fn seal(&self) -> Result<(), StoreError> {
        self.require_writable()?;
        let _guard = self.write_state();
        self.flush()?;
        let seal = files::checksum(&self.path).map_err(|error| StoreError::io(&self.path, error))?;
        self.update_witness(|record| record.seal = Some(seal))
    }

    /// Refuses all further writes. sled does not recover from a failed write, and a sync that follows a failed sync
    /// may report success for pages that the kernel has dropped.
    pub fn stop_writes(&self, cause: impl ToString) -> StoreError {
        StoreError::Broken(self.broken.get_or_init(|| cause.to_string()).clone())
    }

    fn write_failed(&self, error: sled::Error) -> StoreError {
        self.stop_writes(describe(error))
    }

    pub fn require_writable(&self) -> Result<(), StoreError> {
        self.broken.get().map_or(Ok(()), |cause| Err(StoreError::Broken(cause.clone())))
    }
}
