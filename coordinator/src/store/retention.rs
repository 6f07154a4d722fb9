//! Removes old runs in two steps. First a run expires: it leaves every list and look-up at once. Later, when its
//! readers have finished, its workflow, tasks and attempts are purged in batches.

use std::sync::PoisonError;
use std::time::Duration;

use highwater_common::ids::RunId;
use highwater_common::units::Time;

use super::kv::Batch;
use super::{Store, StoreError, keys};

const RUNS_AT_ONCE: usize = 128;
const KEYS_AT_ONCE: usize = 512;

impl Store {
    /// Expires a batch of the runs that ended more than `keep` ago, starting at `cursor` in the list of runs.
    /// Returns the cursor for the next batch, if there may be one.
    pub fn expire_runs(
        &self,
        now: Time,
        keep: Duration,
        cursor: &[u8],
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let _no_retry = self.expiring.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut batch, mut next, limit) = (Batch::default(), None, now - keep);
        for (count, entry) in self.kv.scan_from(keys::ORDER, cursor.max(keys::ORDER)).enumerate() {
            let (key, id) = entry?;
            if count == RUNS_AT_ONCE {
                next = Some(key);
                break;
            }
            match self.run(id)? {
                // Later runs in the list are newer still. A run that a wrong clock dated in the future does not end
                // the search.
                Some(run) if (limit..=now).contains(&run.submitted_at) => break,
                Some(run) if run.ended_at.is_none_or(|end| end >= limit) => {}
                // A retry marks its run as live before the run's record says so.
                _ if self.kv.get::<RunId>(&keys::live(id))?.is_some() => {}
                _ => {
                    batch.remove(key);
                    self.expire(&mut batch, id)?;
                }
            }
        }
        if !batch.is_empty() {
            self.kv.commit(batch)?;
        }
        Ok(next)
    }

    pub(super) fn expire(&self, batch: &mut Batch, id: RunId) -> Result<(), StoreError> {
        if let Some((owner, key)) = self.kv.get::<(String, String)>(&keys::started_by(id))? {
            batch.remove(keys::idempotency(&owner, &key));
            batch.remove(keys::started_by(id));
        }
        self.callers.remove(id)?;
        self.cancels.remove(id)?;
        self.kv.remove_all(batch, &keys::run(id))?;
        batch.put(keys::expired(id), &id)
    }

    /// Purges a batch of the keys of expired runs. Returns true if there were any.
    pub fn purge_expired(&self) -> Result<bool, StoreError> {
        let mut batch = Batch::default();
        for entry in self.kv.scan(keys::EXPIRED).take(RUNS_AT_ONCE) {
            let (key, id) = entry?;
            for prefix in [
                keys::workflow,
                keys::expansions,
                keys::jobs,
                keys::job_ends,
                keys::tasks,
                keys::attempts,
                keys::uploader,
                keys::uploads,
                keys::fetches,
            ] {
                self.kv.remove_some(&mut batch, &prefix(id), KEYS_AT_ONCE)?;
            }
            if batch.changes() >= KEYS_AT_ONCE {
                break;
            }
            batch.remove(key);
        }
        if batch.is_empty() { Ok(false) } else { self.kv.commit(batch).map(|()| true) }
    }

    pub(super) fn require_run(&self, id: RunId) -> Result<(), StoreError> {
        self.run(id)?.map(drop).ok_or(StoreError::Expired(id))
    }
}
