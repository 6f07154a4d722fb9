//! Records which files of a run without a `workdir` have been fetched. A record that is lost in a crash only causes a
//! needless warning, so none is synced.

use std::sync::PoisonError;

use highwater_common::ids::RunId;
use highwater_common::link::ListedFile;
use highwater_common::units::Time;
use highwater_scheduler::records::RunRecord;

use super::kv::Batch;
use super::{Store, StoreError, keys};

impl Store {
    /// Notes that these files have been fetched. With `all_outputs_as_of`, all the declared outputs that the run had at
    /// that end have been.
    pub fn note_fetched(
        &self,
        run: RunId,
        files: &[ListedFile],
        all_outputs_as_of: Option<Time>,
    ) -> Result<(), StoreError> {
        let mut batch = Batch::default();
        for file in files {
            batch.put(keys::fetch(run, &file.path, &file.version), &true)?;
        }
        if let Some(end) = all_outputs_as_of {
            batch.put(keys::fetches(run), &end)?;
        }
        // A run that has expired may have been purged, and nothing would ever remove these keys.
        let _no_expiry = self.expiring.lock().unwrap_or_else(PoisonError::into_inner);
        if batch.is_empty() || self.run(run)?.is_none() {
            return Ok(());
        }
        self.require_room()?;
        self.kv.apply(batch).map(drop)
    }

    pub fn is_fetched(&self, run: RunId, path: &str, version: &str) -> Result<bool, StoreError> {
        Ok(self.kv.get::<bool>(&keys::fetch(run, path, version))?.is_some())
    }

    /// Returns true if all the run's declared outputs have been fetched since it last ended.
    pub fn are_outputs_fetched(&self, run: &RunRecord) -> Result<bool, StoreError> {
        Ok(run.ended_at.is_some() && self.kv.get::<Time>(&keys::fetches(run.id))? == run.ended_at)
    }
}
