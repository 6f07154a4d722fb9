//! All that the coordinator keeps: current records, not a log to replay, under a format version.

mod callers;
mod history;
mod keys;
mod kv;
mod runs;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use highwater_common::ids::RunId;
use highwater_scheduler::records::{NodeRecord, Record};
use serde::{Deserialize, Serialize};

use self::callers::Callers;
use self::kv::{Batch, Kv};
use crate::auth::Identity;

pub use runs::RunLookup;

/// Rises whenever an older version could not read what this one writes.
pub const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: String },
    #[error("the store in {path} is damaged at the key {key}: {source}")]
    Damaged { path: PathBuf, key: String, source: serde_json::Error },
    #[error("the store has no workflow for the run {0}")]
    NoWorkflow(RunId),
    #[error("a record cannot be written as JSON: {0}")]
    Encode(serde_json::Error),
    #[error(
        "the store in {path} has format {found}, but this Highwater reads only up to {FORMAT}. Use a newer Highwater"
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{0} holds a database that is not Highwater's. Choose another state directory")]
    Foreign(PathBuf),
}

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
    history_locks: history::Locks,
    epoch: u32,
    count: AtomicU64,
}

impl Store {
    /// Opens the store, or makes it, and starts a new epoch.
    pub fn open(state_dir: &Path) -> Result<Self, StoreError> {
        let path = state_dir.join("store");
        let kv = Kv::open(&path)?;
        match kv.get::<u32>(keys::FORMAT)? {
            Some(found) if found > FORMAT => return Err(StoreError::Newer { path, found }),
            None if !kv.is_empty() => return Err(StoreError::Foreign(path)),
            _ => {}
        }
        let epoch = kv.get::<u32>(keys::EPOCH)?.unwrap_or(0) + 1;
        let mut batch = Batch::default();
        batch.put(keys::FORMAT.into(), &FORMAT)?;
        batch.put(keys::EPOCH.into(), &epoch)?;
        kv.commit(batch)?;
        let (callers, history_locks) = (Callers::open(state_dir.join("callers"))?, history::Locks::default());
        Ok(Self { kv, callers, history_locks, epoch, count: AtomicU64::new(0) })
    }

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
                        self.kv.remove_all(&mut batch, &keys::live(run.id))?;
                        ended.push(run.id);
                    }
                    batch.put(key, run)?;
                }
                Write::Record(Record::Task(_, _, task)) => batch.put(key, task)?,
                Write::Record(Record::Attempt(attempt)) => batch.put(key, attempt)?,
                Write::Record(Record::NoAttempt(_)) => self.kv.remove_all(&mut batch, &key)?,
                Write::Record(Record::Node(node)) => batch.put(key, node)?,
                Write::Record(Record::Observation(_, observation)) => batch.put(key, observation)?,
                Write::Listed(run) => batch.put(key, run)?,
                Write::Idempotency { request, .. } => batch.put(key, request)?,
                Write::Token { identity, .. } => batch.put(key, identity)?,
            }
        }
        self.kv.commit(batch)?;
        ended.into_iter().try_for_each(|run| self.callers.remove(run))
    }

    pub fn nodes(&self) -> Result<Vec<NodeRecord>, StoreError> {
        self.kv.scan(keys::NODES).map(|entry| Ok(entry?.1)).collect()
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
        Write::Record(Record::Attempt(attempt)) => keys::attempt(attempt.id),
        Write::Record(Record::NoAttempt(attempt)) => keys::attempt(*attempt),
        Write::Record(Record::Node(node)) => keys::node(&node.name),
        Write::Record(Record::Observation(kind, _)) => keys::observation(kind, sequence),
        Write::Listed(_) => keys::order(&sequence),
        Write::Idempotency { owner, key, .. } => keys::idempotency(owner, key),
        Write::Token { hash, .. } => keys::token(hash),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_opening_starts_a_new_epoch() {
        let directory = tempfile::tempdir().unwrap();
        let epochs = [(); 3].map(|()| Store::open(directory.path()).unwrap().epoch());
        assert_eq!(epochs, [1, 2, 3]);
    }

    #[test]
    fn a_store_of_a_newer_format_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path()).unwrap();
        store.kv.put(keys::FORMAT.into(), &(FORMAT + 1)).unwrap();
        store.commit(&[]).unwrap();
        drop(store);
        let refusal = Store::open(directory.path()).err().unwrap().to_string();
        assert!(refusal.contains("Use a newer Highwater"), "{refusal}");
    }

    #[test]
    fn a_large_value_comes_back_whole_and_makes_no_unsynced_blob() {
        let directory = tempfile::tempdir().unwrap();
        let value: Vec<u32> = (0..400_000).collect();
        let store = Store::open(directory.path()).unwrap();
        store.kv.put(b"large".into(), &value).unwrap();
        store.commit(&[]).unwrap();
        drop(store);
        assert_eq!(Store::open(directory.path()).unwrap().kv.get(b"large").unwrap(), Some(value));
        assert_eq!(std::fs::read_dir(directory.path().join("store/blobs")).unwrap().count(), 0);
    }
}
