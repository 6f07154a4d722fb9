//! The old values that writers save for a snapshot.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sled::IVec;

pub type Values = BTreeMap<Vec<u8>, Option<IVec>>;

/// What each key that has changed held when the snapshot began.
#[derive(Default)]
pub struct Originals(Mutex<Values>);

impl Originals {
    /// Call this before changing the key, so that a reader who sees the change also finds the original here.
    pub fn keep(&self, key: &[u8], value: &Option<IVec>) {
        self.values().entry(key.into()).or_insert_with(|| value.clone());
    }

    pub fn values(&self) -> MutexGuard<'_, Values> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
