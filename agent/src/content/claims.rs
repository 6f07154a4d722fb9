//! Lets one fetch at a time work on a piece of content, so that those which need the same share one transfer.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use highwater_common::content::Digest;

/// How often a wait checks whether its fetch has been cancelled.
const RECHECK: Duration = Duration::from_millis(100);

/// Makes a name that no other owner's content has.
pub fn owned(owner: &str, key: Digest) -> Digest {
    Digest(blake3::keyed_hash(key.0.as_bytes(), owner.as_bytes()))
}

#[derive(Default)]
pub struct Claims {
    /// Each name that is claimed, with the number of fetches that wait for its claim.
    taken: Mutex<HashMap<Digest, Arc<AtomicUsize>>>,
    released: Condvar,
}

/// Dropping it releases the claim.
pub struct Claim<'a> {
    claims: &'a Claims,
    names: Vec<Digest>,
    waiting: Arc<AtomicUsize>,
}

impl Claims {
    fn taken(&self) -> MutexGuard<'_, HashMap<Digest, Arc<AtomicUsize>>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until no other fetch has the key. Returns `None` if `is_cancelled` becomes true first.
    pub fn take(&self, owner: &str, key: Digest, is_cancelled: &dyn Fn() -> bool) -> Option<Claim<'_>> {
        self.take_all(owner, [key], is_cancelled)
    }

    /// Takes all the keys in one step, so that two fetches never wait for each other.
    pub fn take_all(
        &self,
        owner: &str,
        keys: impl IntoIterator<Item = Digest>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Option<Claim<'_>> {
        let names: Vec<_> = keys.into_iter().map(|key| owned(owner, key)).collect();
        let mut taken = self.taken();
        while let Some((name, waiting)) = names.iter().find_map(|name| Some((name, taken.get(name)?.clone())))
        {
            waiting.fetch_add(1, Ordering::Relaxed);
            while taken.get(name).is_some_and(|now| Arc::ptr_eq(now, &waiting)) && !is_cancelled() {
                taken = self.released.wait_timeout(taken, RECHECK).unwrap_or_else(PoisonError::into_inner).0;
            }
            waiting.fetch_sub(1, Ordering::Relaxed);
            if is_cancelled() {
                return None;
            }
        }
        let waiting = Arc::<AtomicUsize>::default();
        taken.extend(names.iter().map(|name| (*name, waiting.clone())));
        Some(Claim { claims: self, names, waiting })
    }
}

impl Claim<'_> {
    /// While this is true, a transfer is worth finishing even if its own fetch has been cancelled.
    pub fn is_awaited(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut taken = self.claims.taken();
        for name in &self.names {
            taken.remove(name);
        }
        if self.is_awaited() {
            self.claims.released.notify_all();
        }
    }
}
