//! Imports and removes history. Each change is one batch, so a crash leaves all of it or none.

use std::collections::{BTreeMap, HashSet};
use std::sync::PoisonError;

use highwater_common::api::{ImportReport, Skip};
use highwater_common::history::Kind;
use highwater_common::units::Time;
use highwater_formats::{KindName, Row};

use super::record::Record;
use crate::store::kv::Batch;
use crate::store::{Store, StoreError, keys};

/// How many imported observations share one key. With a key for each, sled would take minutes to import a million
/// rows.
const CHUNK: usize = 128;

impl Store {
    /// Adds the rows that their kinds do not have, counts them in `report`, and returns the kinds that gained any.
    pub fn import(
        &self,
        owner: &str,
        rows: Vec<Row>,
        now: Time,
        report: &mut ImportReport,
    ) -> Result<Vec<Kind>, StoreError> {
        let mut by_kind = BTreeMap::<KindName, Vec<Record>>::new();
        for Row { kind, fingerprint, observation } in rows {
            by_kind.entry(kind).or_default().push(Record { sort_time: now, fingerprint, observation });
        }
        let _guard = self.history_locks.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut batch, mut changed) = (Batch::default(), Vec::new());
        for (name, records) in by_kind {
            let kind = name.for_owner(owner);
            if self.add_new(&mut batch, &kind, in_order(records, now), report)? {
                changed.push(kind);
            }
        }
        self.kv.space.for_new_work(batch.size_bytes())?;
        self.commit_chunks(batch)?;
        Ok(changed)
    }

    /// Adds to `batch` the records that the kind does not have yet. Returns true if there were any.
    fn add_new(
        &self,
        batch: &mut Batch,
        kind: &Kind,
        mut records: Vec<Record>,
        report: &mut ImportReport,
    ) -> Result<bool, StoreError> {
        let mut all = self.imported(kind).collect::<Result<Vec<_>, _>>()?;
        let mut known: HashSet<_> = all.iter().map(|record| record.fingerprint).collect();
        for record in self.measured(kind) {
            known.insert(record?.fingerprint);
        }
        let offered = records.len();
        records.retain(|record| known.insert(record.fingerprint));
        report.skip(Skip::AlreadyImported, (offered - records.len()) as u64);
        let Some(oldest) = records.first() else { return Ok(false) };

        report.imported += records.len() as u64;
        *report.imported_by_kind.entry(kind.name.clone()).or_default() += records.len() as u64;
        let peaks = records.iter().filter_map(|record| record.observation.peak_bytes);
        report.largest_peak_bytes = report.largest_peak_bytes.max(peaks.max());

        let untouched = all.partition_point(|record| record.sort_time <= oldest.sort_time) / CHUNK;
        records.splice(..0, all.split_off(untouched * CHUNK));
        records.sort_by_key(|record| record.sort_time);
        for (number, chunk) in (untouched..).zip(records.chunks(CHUNK)) {
            batch.put(keys::imported_chunk(kind, number), &chunk)?;
        }
        Ok(true)
    }

    /// Removes all of the kind's observations, and returns their number.
    pub fn forget(&self, kind: &Kind) -> Result<u64, StoreError> {
        let _guard = self.history_locks.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut batch, mut count) = (Batch::default(), 0);
        self.for_each_observation(kind, |_, _| count += 1)?;
        for part in [keys::MEASURED, keys::IMPORTED] {
            self.kv.remove_all(&mut batch, &keys::kind(part, kind))?;
        }
        self.commit_chunks(batch)?;
        Ok(count)
    }

    fn commit_chunks(&self, batch: Batch) -> Result<(), StoreError> {
        let _guard = self.history_locks.chunks.write().unwrap_or_else(PoisonError::into_inner);
        self.kv.commit(batch)
    }
}

/// Sorts the records, oldest first. A record without a time stays beside its neighbour in the file. If no record
/// has a time, all count as new.
fn in_order(mut records: Vec<Record>, now: Time) -> Vec<Record> {
    let mut sort_time = records.iter().find_map(|record| record.observation.ended_at).unwrap_or(now);
    for record in &mut records {
        sort_time = record.observation.ended_at.unwrap_or(sort_time);
        record.sort_time = sort_time;
    }
    records.sort_by_key(|record| record.sort_time);
    // A local time that was read as UTC may lie in the future, and must not sort after what is measured next.
    for record in &mut records {
        record.sort_time = record.sort_time.min(now);
    }
    records
}
