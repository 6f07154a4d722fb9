//! All that the coordinator keeps: current records, not a log to replay, under a format version.

mod backup;
mod callers;
mod cancels;
mod error;
mod files;
mod history;
mod inspection;
mod keys;
mod kv;
mod opening;
mod precedents;
mod recovery;
mod restore;
mod retention;
mod runs;
mod space;
#[cfg(test)]
mod tests;
mod unstored;
mod witness;

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use highwater_common::api::Booking;
use highwater_common::ids::RunId;
use highwater_scheduler::records::{NodeRecord, Record};
use serde::{Deserialize, Serialize};

use self::callers::Callers;
use self::cancels::Cancels;
use self::kv::{Batch, Kv};
use self::unstored::Unstored;
use crate::auth::Identity;

pub use backup::{BackupError, Contents, verify_backup};
pub use callers::may_be_retried;
pub use error::StoreError;
pub use inspection::{INSPECT_COMMAND, inspect};
pub use opening::{Loss, accept_loss, is_open_elsewhere};
pub use restore::{exists, restore};
pub use runs::RunLookup;

/// Rises whenever an older version could not read what this one writes.
pub const FORMAT: u32 = 1;
/// In the state directory.
const FOLDER: &str = "store";

/// One change to the store.
#[derive(Clone, Debug)]
pub enum Write {
    Record(Record),
    /// Puts a new run in the list of runs.
    Listed(RunId),
    Idempotency {
        owner: String,
        key: String,
        request: Request,
    },
    Token {
        hash: String,
        identity: Identity,
    },
}

/// What an `Idempotency-Key` was used for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub digest: String,
    pub run: RunId,
}

pub struct Store {
    kv: Kv,
    callers: Callers,
    cancels: Cancels,
    unstored: Unstored,
    history_locks: history::Locks,
    /// Keeps the expiry of a run and its retry apart.
    expiring: Mutex<()>,
    epoch: u32,
    count: AtomicU64,
}

impl Store {
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Returns when all the writes are on disk. After a crash, either all of them are or none is.
    pub fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        let first = self.count.fetch_add(writes.len() as u64, Ordering::Relaxed);
        let (mut batch, mut ended) = (Batch::default(), Vec::new());
        // Backwards, so that a record which a later one replaces is never even encoded.
        let mut written = HashSet::new();
        for (position, write) in writes.iter().enumerate().rev() {
            let key = key_of(write, keys::sequence(self.epoch, first + position as u64));
            if !written.insert(key.clone()) {
                continue;
            }
            match write {
                Write::Record(Record::Run(run)) => {
                    if run.state.has_ended() {
                        recovery::unmark_live(&mut batch, run.id);
                        ended.push(run);
                    }
                    batch.put(key, run)?;
                }
                Write::Record(Record::Task(_, _, task)) => batch.put(key, task)?,
                Write::Record(Record::Expansion(_, expansion)) => batch.put(key, expansion)?,
                Write::Record(Record::Attempt(attempt)) => batch.put(key, attempt)?,
                Write::Record(Record::NoAttempt(_)) => self.kv.remove_all(&mut batch, &key)?,
                Write::Record(Record::Node(node)) => batch.put(key, node)?,
                Write::Record(Record::NoNode(_)) => self.kv.remove_named(&mut batch, &key)?,
                Write::Record(Record::Observation(_, observation)) => batch.put(key, observation)?,
                Write::Record(Record::Booking(booking)) => batch.put(key, booking)?,
                Write::Record(Record::NoBooking(_)) => self.kv.remove_all(&mut batch, &key)?,
                Write::Listed(run) => batch.put(key, run)?,
                Write::Idempotency { owner, key: name, request } => {
                    batch.put(key, request)?;
                    batch.put(keys::started_by(request.run), &(owner, name))?;
                }
                Write::Token { identity, .. } => batch.put(key, identity)?,
            }
        }
        self.kv.commit(batch)?;
        // No failure of the commit, which would be made again. What is left goes at the next start, or with its run.
        for run in ended {
            let dropped = if callers::is_kept(run) { Ok(()) } else { self.callers.remove(run.id) };
            if let Err(error) = dropped.and(self.cancels.remove(run.id)) {
                tracing::warn!("{error}");
            }
        }
        Ok(())
    }

    /// Has reads show these writes, which could not be committed, in place of any that it was given before.
    pub fn show_unstored(&self, writes: &[Write]) {
        self.unstored.set(writes);
    }

    /// Whether reads show more of the run than is on disk.
    pub fn has_unstored(&self, run: RunId) -> bool {
        self.unstored.run(run).is_some()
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

    fn require_sum(&self, adds_up: bool) -> Result<(), StoreError> {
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
    pub fn tokens(&self) -> Result<Vec<(String, Identity)>, StoreError> {
        let hash = |key: Vec<u8>| String::from_utf8_lossy(&key[keys::TOKENS.len()..]).into_owned();
        self.kv.scan(keys::TOKENS).map(|entry| entry.map(|(key, identity)| (hash(key), identity))).collect()
    }

    pub fn request(&self, owner: &str, key: &str) -> Result<Option<Request>, StoreError> {
        self.kv.get(&keys::idempotency(owner, key))
    }
}

fn key_of(write: &Write, sequence: keys::Sequence) -> Vec<u8> {
    match write {
        Write::Record(Record::Run(run)) => keys::run(run.id),
        Write::Record(Record::Task(run, task, _)) => keys::task(*run, *task),
        Write::Record(Record::Expansion(run, it)) => keys::expansion(*run, it.first, it.group),
        Write::Record(Record::Attempt(attempt)) => keys::attempt(attempt.id),
        Write::Record(Record::NoAttempt(attempt)) => keys::attempt(*attempt),
        Write::Record(Record::Node(node)) => keys::node(&node.name),
        Write::Record(Record::NoNode(name)) => keys::node(name),
        Write::Record(Record::Observation(kind, _)) => keys::observation(kind, sequence),
        Write::Record(Record::Booking(booking)) => keys::booking(&booking.id),
        Write::Record(Record::NoBooking(id)) => keys::booking(id),
        Write::Listed(_) => keys::order(&sequence),
        Write::Idempotency { owner, key, .. } => keys::idempotency(owner, key),
        Write::Token { hash, .. } => keys::token(hash),
    }
}
