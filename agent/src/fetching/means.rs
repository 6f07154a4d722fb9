//! What an agent needs in order to fetch files, and the bound on its transfers.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use highwater_common::units::Bytes;
use highwater_peers::{Dialer, Uplink};

use crate::content::Store;
use crate::state_dir::StateDir;

/// Large and small transfers take turns apart, so that a script never waits for a genome.
const LARGE: Bytes = Bytes::mib(64);
const LARGE_AT_ONCE: usize = 4;
const SMALL_AT_ONCE: usize = 8;
/// How often a wait checks whether its fetch has been cancelled.
pub const RECHECK: Duration = Duration::from_millis(100);

pub struct Means {
    pub state: Arc<StateDir>,
    pub store: Arc<Store>,
    pub dialer: Dialer,
    pub uplink: Option<Uplink>,
    large: Turns,
    small: Turns,
}

struct Turns {
    free: Mutex<usize>,
    freed: Condvar,
}

/// The right to make one transfer. Dropping it passes it on.
pub struct Turn<'a>(&'a Turns);

impl Means {
    pub fn new(state: Arc<StateDir>, store: Arc<Store>, dialer: Dialer, uplink: Option<Uplink>) -> Self {
        let turns = |count| Turns { free: Mutex::new(count), freed: Condvar::new() };
        Self { state, store, dialer, uplink, large: turns(LARGE_AT_ONCE), small: turns(SMALL_AT_ONCE) }
    }

    /// Waits until a transfer of this size may start. Returns `None` if `is_cancelled` becomes true first.
    pub fn take_turn(&self, size: Bytes, is_cancelled: &dyn Fn() -> bool) -> Option<Turn<'_>> {
        let turns = if size >= LARGE { &self.large } else { &self.small };
        let mut free = turns.free.lock().unwrap_or_else(PoisonError::into_inner);
        while *free == 0 {
            if is_cancelled() {
                return None;
            }
            free = turns.freed.wait_timeout(free, RECHECK).unwrap_or_else(PoisonError::into_inner).0;
        }
        *free -= 1;
        Some(Turn(turns))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.freed.notify_one();
    }
}
