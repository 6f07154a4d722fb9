//! Reads the store as it was at one moment, while writing goes on. sled has no snapshots, so writers save the
//! values that they replace for each open snapshot.

use std::ops::Bound;
use std::sync::Arc;

use sled::IVec;

use super::database::Kv;
use super::originals::{Originals, Values};
use super::parts::PARTS;
use super::tally::{TALLY, checksum};
use crate::store::StoreError;

const ENTRIES_AT_ONCE: usize = 256;

pub struct Snapshot<'a> {
    kv: &'a Kv,
    originals: Arc<Originals>,
    sum: u32,
}

impl Kv {
    pub fn snapshot(&self) -> Snapshot<'_> {
        let (mut write_state, originals) = (self.write_state(), Arc::default());
        write_state.snapshots.push(Arc::downgrade(&originals));
        Snapshot { kv: self, originals, sum: write_state.tally.sum }
    }
}

impl Snapshot<'_> {
    /// Returns false if the entries do not match the tally's checksum. If `keep_going` returns false, this stops
    /// early and returns true.
    pub fn checksum_matches(&self, mut keep_going: impl FnMut() -> bool) -> Result<bool, StoreError> {
        Ok(self.walk(|_, _| Ok::<_, StoreError>(keep_going()))?.is_none_or(|sum| sum == self.sum))
    }

    /// Calls `visit` with each key and its whole JSON, in order. Returns true if the entries match the tally's
    /// checksum.
    pub fn for_each_record<E: From<StoreError>>(
        &self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<bool, E> {
        let sum = self.walk(|key, bytes| {
            if !key.starts_with(PARTS) {
                visit(key, &self.kv.join(key, bytes, |part| self.get(part))?)?;
            }
            Ok::<_, E>(true)
        })?;
        Ok(sum == Some(self.sum))
    }

    fn get(&self, key: &[u8]) -> sled::Result<Option<IVec>> {
        let present = self.kv.db.get(key)?;
        Ok(self.originals.values().get(key).cloned().unwrap_or(present))
    }

    /// Calls `visit` with each raw entry, and returns the sum of their checksums. Returns `None` as soon as `visit`
    /// returns false.
    fn walk<E: From<StoreError>>(
        &self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool, E>,
    ) -> Result<Option<u32>, E> {
        let (mut from, mut sum) = (Bound::Unbounded, 0_u32);
        loop {
            let present =
                self.kv.db.range::<Vec<u8>, _>((from.clone(), Bound::Unbounded)).take(ENTRIES_AT_ONCE);
            let present = present.map(|entry| entry.map(|(key, value)| (key.to_vec(), Some(value))));
            let mut values =
                present.collect::<sled::Result<Values>>().map_err(|error| self.kv.failure(error))?;
            let last = values.keys().next_back().cloned();
            let range = (from, last.clone().map_or(Bound::Unbounded, Bound::Included));
            values.extend(
                self.originals.values().range(range).map(|(key, value)| (key.clone(), value.clone())),
            );
            for (key, value) in values.iter().filter(|(key, _)| *key != TALLY) {
                let Some(value) = value else { continue };
                sum = sum.wrapping_add(checksum(key, value));
                if !visit(key, value)? {
                    return Ok(None);
                }
            }
            let Some(last) = last else { return Ok(Some(sum)) };
            from = Bound::Excluded(last);
        }
    }
}
