//! Stores the list of the uploads that a run was submitted with. Their bytes are not in the store.

use highwater_common::content::Upload;
use highwater_common::ids::RunId;

use super::{Store, StoreError, keys};

impl Store {
    /// Like the run's workflow, the list is on disk once the scheduler has written the run's record.
    pub fn put_uploads(&self, run: RunId, owner: &str, uploads: &[Upload]) -> Result<(), StoreError> {
        if uploads.is_empty() {
            return Ok(());
        }
        self.kv.put(keys::uploads(run), &uploads)?;
        self.kv.put(keys::uploader(run), &(run, owner))
    }

    pub fn uploads(&self, run: RunId) -> Result<Vec<Upload>, StoreError> {
        Ok(self.kv.get(&keys::uploads(run))?.unwrap_or_default())
    }

    /// Lists the runs that have uploads, each with its owner.
    pub fn runs_with_uploads(&self) -> Result<Vec<(RunId, String)>, StoreError> {
        self.kv.scan(keys::UPLOADERS).map(|entry| Ok(entry?.1)).collect()
    }

    pub fn is_marked_live(&self, run: RunId) -> Result<bool, StoreError> {
        Ok(self.kv.get::<RunId>(&keys::live(run))?.is_some())
    }
}
