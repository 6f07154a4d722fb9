//! The open store of uploads. Other files add its methods.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use highwater_common::content::Digest;
use highwater_common::ids::RunId;
use highwater_common::units::Bytes;

use super::disk::Disk;
use super::index::{Entry, Index, Name, Usage};
use crate::clock::Clock;
use crate::store::Store;

/// One lock covers all of this. It is held from the check of a submission until the run is marked as live, and
/// throughout an eviction, so nothing goes that a run has been promised.
#[derive(Default)]
pub(super) struct Accounts {
    pub index: Index,
    /// The room of the transfers under way.
    pub reserved: Usage,
    /// How much of that room they have yet to fill.
    pub unwritten: Bytes,
    /// The parts that are being written, with their owners. They are not in the index meanwhile.
    pub arriving: HashSet<(String, Name)>,
}

pub struct Uploads {
    pub(super) disk: Disk,
    pub(super) limit: Bytes,
    pub(super) store: Arc<Store>,
    pub(super) clock: Clock,
    accounts: Mutex<Accounts>,
    /// The digests of the runs that agents have asked about lately.
    pub(super) served: Mutex<HashMap<RunId, Arc<HashSet<Digest>>>>,
}

impl Uploads {
    pub fn open(state_dir: &Path, limit: Bytes, store: Arc<Store>, clock: Clock) -> io::Result<Self> {
        let disk = Disk::in_state_dir(state_dir);
        let accounts = Mutex::new(Accounts { index: disk.scan()?, ..Accounts::default() });
        Ok(Self { disk, limit, store, clock, accounts, served: Mutex::default() })
    }

    /// Returns the store whose runs pin the uploads.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub(super) fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn new_entry(&self, size: Bytes) -> Entry {
        Entry { size, used_at: self.clock.now(), awaits_run: true }
    }

    /// Notes a use of an upload, and returns its size. One whose file is gone or cut short is forgotten.
    pub(super) fn touch(
        &self,
        index: &mut Index,
        owner: &str,
        digest: Digest,
        awaits_run: bool,
    ) -> Option<Bytes> {
        let name = Name::whole(digest);
        let entry = index.get_mut(owner, name)?;
        if self.disk.size(owner, name) != Some(entry.size) {
            tracing::warn!("the upload {digest} of {owner} is missing or damaged, and must be sent again");
            _ = self.disk.remove(owner, name);
            index.remove(owner, name);
            return None;
        }
        *entry = Entry { awaits_run, ..self.new_entry(entry.size) };
        Some(entry.size)
    }
}
