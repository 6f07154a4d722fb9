//! The store as it was at one moment, read while writing goes on. sled has no such thing, so writers keep for each
//! snapshot the values that they replace.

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
        let (mut head, originals) = (self.head(), Arc::default());
        head.snapshots.push(Arc::downgrade(&originals));
        Snapshot { kv: self, originals, sum: head.tally.sum }
    }
}

impl Snapshot<'_> {
    /// Whether the entries are those that were written. If `goes_on` says no, this stops and says that they are.
    pub fn adds_up(&self, mut goes_on: impl FnMut() -> bool) -> Result<bool, StoreError> {
        Ok(self.walk(|_, _| Ok::<_, StoreError>(goes_on()))?.is_none_or(|sum| sum == self.sum))
    }

    /// Visits each key with its whole JSON, in order, and says whether they add up.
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

    /// Gives the sum of the entries, unless `visit` says to stop.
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
