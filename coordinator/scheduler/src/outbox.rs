//! Collects what the driver has to store and send, in numbered batches.

use std::collections::BTreeSet;

use highwater_common::api::Change;
use highwater_common::ids::{NodeName, RunId};

use crate::records::Record;

/// Numbers the sets of changes that are handed to the store, which writes them in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Batch(u64);

impl Batch {
    /// The runs that are restored from the store arrive in this batch.
    pub(crate) const FIRST: Self = Self(1);
}

/// What the driver has to store and do.
#[derive(Debug, Default)]
pub struct Changes {
    /// The records are in order. If several have the same key, the last one counts.
    pub records: Vec<Record>,
    /// Nodes that have new orders.
    pub woken: BTreeSet<NodeName>,
    pub progress: Vec<(RunId, Change)>,
    /// The driver passes this to `on_stored` once these records and all earlier ones are on disk.
    pub batch: Option<Batch>,
    /// Whether something waits for the batch to be on disk.
    pub is_urgent: bool,
    /// How many attempts the records start.
    pub starts: usize,
    /// Runs that have ended, and that the scheduler no longer holds.
    pub ended: Vec<RunId>,
}

pub struct Outbox {
    changes: Changes,
    current: Batch,
    last_stored: Batch,
    last_serial: u64,
    /// Why the store cannot keep results just now, such as a full disk.
    pub store_obstacle: Option<String>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            changes: Changes::default(),
            current: Batch::FIRST,
            last_stored: Batch::default(),
            last_serial: 0,
            store_obstacle: None,
        }
    }
}

impl Outbox {
    pub fn store(&mut self, record: Record) {
        self.changes.records.push(record);
    }

    /// Asks the driver to send this node its orders.
    pub fn wake(&mut self, node: &NodeName) {
        if !self.changes.woken.contains(node) {
            self.changes.woken.insert(node.clone());
        }
    }

    /// Tells the clients that follow a run about a change to one of its tasks.
    pub fn announce(&mut self, run: RunId, change: Change) {
        self.changes.progress.push((run, change));
    }

    pub fn announce_end(&mut self, run: RunId) {
        self.changes.ended.push(run);
    }

    pub fn count_start(&mut self) {
        self.changes.starts += 1;
    }

    /// Returns how many attempts the current batch starts.
    pub fn starts(&self) -> usize {
        self.changes.starts
    }

    /// Returns a rising number, for the ids of attempts and the stamps of orders.
    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Returns the batch that is being collected.
    pub fn batch(&self) -> Batch {
        self.current
    }

    /// Asks to be told when the current batch is on disk, even if it has no records.
    pub fn await_storage(&mut self, is_urgent: bool) -> Batch {
        self.changes.is_urgent |= is_urgent;
        self.changes.batch = Some(self.current);
        self.current
    }

    pub fn on_stored(&mut self, batch: Batch) {
        self.last_stored = self.last_stored.max(batch);
    }

    pub fn is_stored(&self, batch: Batch) -> bool {
        batch <= self.last_stored
    }

    /// Closes the current batch, and returns its changes.
    pub fn take(&mut self) -> Changes {
        if !self.changes.records.is_empty() {
            self.await_storage(!self.changes.ended.is_empty());
        }
        self.current = Batch(self.current.0 + 1);
        std::mem::take(&mut self.changes)
    }
}
