//! Adds a notice to a run that has ended, which the scheduler no longer holds.

use std::sync::PoisonError;

use highwater_common::ids::RunId;

use super::kv::Batch;
use super::{Store, StoreError, keys};

impl Store {
    /// Returns true once the notice is on disk, and false if the store has no ended run with this id. The caller
    /// must keep a retry of the run from starting meanwhile.
    pub fn add_notice_to_ended_run(&self, id: RunId, notice: String) -> Result<bool, StoreError> {
        let _no_expiry = self.expiring.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut run) = self.run(id)?.filter(|run| run.state.has_ended() && !self.has_uncommitted(id))
        else {
            return Ok(false);
        };
        run.notices.push(notice);
        let mut batch = Batch::default();
        batch.put(keys::run(id), &run)?;
        self.kv.commit(batch)?;
        Ok(true)
    }
}
