//! The open store, its health, and the small tables that are read whole. Other files add the rest of its methods.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, RwLock};

use highwater_common::api::{Booking, Token};
use highwater_common::ids::RunId;
use highwater_scheduler::records::NodeRecord;

use super::caller_files::CallerFiles;
use super::cancel_files::CancelFiles;
use super::kv::Kv;
use super::uncommitted::Uncommitted;
use super::write::{Request, Write};
use super::{StoreError, keys};

#[derive(Default)]
pub struct HistoryLocks {
    /// Held through an import or a removal, each of which reads what it then writes.
    pub(super) changing: Mutex<()>,
    /// Keeps a scan from seeing some chunks from before an import and some from after.
    pub(super) chunks: RwLock<()>,
}

pub struct Store {
    pub(super) kv: Kv,
    pub(super) callers: CallerFiles,
    pub(super) cancels: CancelFiles,
    pub(super) uncommitted: Uncommitted,
    pub(super) history_locks: HistoryLocks,
    /// Keeps the expiry of a run and its retry apart.
    pub(super) expiring: Mutex<()>,
    pub(super) epoch: u32,
    pub(super) count: AtomicU64,
}

impl Store {
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Has reads show these writes, which could not be committed, in place of any that it was given before.
    pub fn show_uncommitted(&self, writes: &[Write]) {
        self.uncommitted.set(writes);
    }

    /// Whether reads show more of the run than is on disk.
    pub fn has_uncommitted(&self, run: RunId) -> bool {
        self.uncommitted.run(run).is_some()
    }

    /// Keeps a cancel across a crash, while commits fail.
    pub fn note_cancel(&self, run: RunId) -> Result<(), StoreError> {
        self.cancels.note(run)
    }

    pub fn is_broken(&self) -> bool {
        self.kv.require_unbroken().is_err()
    }

    /// Whether the results of further tasks could be kept.
    pub fn require_room_for_starts(&self) -> Result<(), StoreError> {
        self.kv.space.for_starts()
    }

    /// Whether it takes new work.
    pub fn require_room(&self) -> Result<(), StoreError> {
        self.kv.require_unbroken()?;
        self.kv.space.for_new_work(0)
    }

    pub fn hold_spare_room(&self) {
        self.kv.space.hold_spare();
    }

    pub fn sync_witness(&self) -> Result<(), StoreError> {
        self.kv.sync_witness()
    }

    /// Reads all records, for as long as `goes_on` says. Damage ends all writing, and the next start refuses it.
    pub fn audit(&self, goes_on: impl FnMut() -> bool) -> Result<(), StoreError> {
        self.require_sum(self.kv.snapshot().adds_up(goes_on).map_err(|error| self.kv.break_down(error))?)
    }

    pub(super) fn require_sum(&self, adds_up: bool) -> Result<(), StoreError> {
        if adds_up {
            Ok(())
        } else {
            Err(self.kv.break_down("some of its records are missing or out of date"))
        }
    }

    pub fn nodes(&self) -> Result<Vec<NodeRecord>, StoreError> {
        self.kv.scan(keys::NODES).map(|entry| Ok(entry?.1)).collect()
    }

    pub fn bookings(&self) -> Result<Vec<Booking>, StoreError> {
        self.kv.scan(keys::BOOKINGS).map(|entry| Ok(entry?.1)).collect()
    }

    /// Each token's hash, and whose it is.
    pub fn tokens(&self) -> Result<Vec<(String, Token)>, StoreError> {
        let hash = |key: Vec<u8>| String::from_utf8_lossy(&key[keys::TOKENS.len()..]).into_owned();
        self.kv.scan(keys::TOKENS).map(|entry| entry.map(|(key, identity)| (hash(key), identity))).collect()
    }

    pub fn request(&self, owner: &str, key: &str) -> Result<Option<Request>, StoreError> {
        self.kv.get(&keys::idempotency(owner, key))
    }
}
