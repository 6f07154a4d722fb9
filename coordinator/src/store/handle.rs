//! The open store, its health, and the small tables that are read whole. Other files add the rest of its methods.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, RwLock};

use highwater_common::api::{Booking, Token};
use highwater_common::ids::RunId;
use highwater_scheduler::records::{DatasetRecord, NodeRecord};

use super::caller_files::CallerFiles;
use super::cancel_files::CancelFiles;
use super::kv::Kv;
use super::uncommitted::Uncommitted;
use super::variable_files::VariableFiles;
use super::write::{Request, Write};
use super::{StoreError, keys};

#[derive(Default)]
pub struct HistoryLocks {
    /// Held throughout an import or a removal, since each reads the history before it writes.
    pub(super) changing: Mutex<()>,
    /// Keeps a scan from seeing some chunks from before an import and some from after.
    pub(super) chunks: RwLock<()>,
}

pub struct Store {
    pub(super) kv: Kv,
    pub(super) callers: CallerFiles,
    pub(super) variables: VariableFiles,
    pub(super) cancels: CancelFiles,
    pub(super) uncommitted: Uncommitted,
    pub(super) history_locks: HistoryLocks,
    /// Keeps a run from expiring while a retry of it starts.
    pub(super) expiring: Mutex<()>,
    pub(super) epoch: u32,
    pub(super) count: AtomicU64,
}

impl Store {
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Makes reads show these writes, which could not be committed. They replace the writes of any earlier call.
    pub fn show_uncommitted(&self, writes: &[Write]) {
        self.uncommitted.set(writes);
    }

    /// Returns true if the run's record has a change that is not on disk.
    pub fn has_uncommitted(&self, run: RunId) -> bool {
        self.uncommitted.run(run).is_some()
    }

    /// Records a cancel outside the database, so that it survives a crash while commits fail.
    pub fn note_cancel(&self, run: RunId) -> Result<(), StoreError> {
        self.cancels.note(run)
    }

    pub fn is_broken(&self) -> bool {
        self.kv.require_writable().is_err()
    }

    /// Fails if the disk has too little room for the results of further tasks.
    pub fn require_room_for_starts(&self) -> Result<(), StoreError> {
        self.kv.space.for_starts()
    }

    /// Fails if the store cannot take a new submission, retry or import.
    pub fn require_room(&self) -> Result<(), StoreError> {
        self.kv.require_writable()?;
        self.kv.space.for_new_work(0)
    }

    pub fn hold_spare_space(&self) {
        self.kv.space.hold_spare();
    }

    pub fn sync_witness(&self) -> Result<(), StoreError> {
        self.kv.sync_witness()
    }

    /// Checks all records against their checksum, for as long as `keep_going` returns true. If there is damage, the
    /// store takes no more writes, and the next start refuses to open it.
    pub fn audit(&self, keep_going: impl FnMut() -> bool) -> Result<(), StoreError> {
        self.require_sum(
            self.kv.snapshot().checksum_matches(keep_going).map_err(|error| self.kv.stop_writes(error))?,
        )
    }

    pub(super) fn require_sum(&self, checksum_matches: bool) -> Result<(), StoreError> {
        if checksum_matches {
            Ok(())
        } else {
            Err(self.kv.stop_writes("some of its records are missing or out of date"))
        }
    }

    pub fn nodes(&self) -> Result<Vec<NodeRecord>, StoreError> {
        self.kv.scan(keys::NODES).map(|entry| Ok(entry?.1)).collect()
    }

    pub fn bookings(&self) -> Result<Vec<Booking>, StoreError> {
        self.kv.scan(keys::BOOKINGS).map(|entry| Ok(entry?.1)).collect()
    }

    pub fn datasets(&self) -> Result<Vec<DatasetRecord>, StoreError> {
        self.kv.scan(keys::DATASETS).map(|entry| Ok(entry?.1)).collect()
    }

    /// Returns each token's hash and identity.
    pub fn tokens(&self) -> Result<Vec<(String, Token)>, StoreError> {
        let hash = |key: Vec<u8>| String::from_utf8_lossy(&key[keys::TOKENS.len()..]).into_owned();
        self.kv.scan(keys::TOKENS).map(|entry| entry.map(|(key, identity)| (hash(key), identity))).collect()
    }

    pub fn request(&self, owner: &str, key: &str) -> Result<Option<Request>, StoreError> {
        self.kv.get(&keys::idempotency(owner, key))
    }
}
