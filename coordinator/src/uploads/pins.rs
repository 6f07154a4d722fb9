//! Works out which uploads runs may still need. Pins are not stored: they follow from the runs in the store.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};

use highwater_common::api::{LARGEST_MANIFEST, RunState};
use highwater_common::content::{Digest, Form, Item, Manifest, Upload};
use highwater_common::ids::RunId;
use highwater_scheduler::records::RunRecord;

use super::disk::folder_name;
use super::error::UploadError;
use super::index::Name;
use super::state::Uploads;
use crate::result_retention::removal_notice;

/// For each owner's folder, the pinned digests with the runs that pin them.
#[derive(Default)]
pub(super) struct Pins(HashMap<String, HashMap<Digest, Vec<RunId>>>);

impl Pins {
    pub fn runs_with(&self, owner: &str, name: Name) -> &[RunId] {
        let runs = self.0.get(owner).and_then(|pinned| pinned.get(&name.digest));
        runs.filter(|_| name.is_whole).map_or(&[], Vec::as_slice)
    }

    pub fn runs_of(&self, owner: &str) -> BTreeSet<RunId> {
        self.0.get(owner).into_iter().flat_map(HashMap::values).flatten().copied().collect()
    }
}

impl Uploads {
    pub(super) fn pins(&self) -> Result<Pins, UploadError> {
        let mut pins = Pins::default();
        for (run, owner) in self.store.runs_with_uploads()? {
            // A submission or a retry marks its run as live before the run's record says so.
            let is_needed = self.store.is_marked_live(run)?
                || self.store.run(run)?.map_or(Ok(false), |record| self.may_run_again(&record))?;
            if is_needed {
                let owner = folder_name(&owner);
                let digests = self.digests_in(&owner, &self.store.uploads(run)?)?;
                let pinned = pins.0.entry(owner).or_default();
                digests.into_iter().for_each(|digest| pinned.entry(digest).or_default().push(run));
            }
        }
        Ok(pins)
    }

    /// Even a run that has succeeded may have to make its outputs again, until they have been fetched.
    fn may_run_again(&self, run: &RunRecord) -> Result<bool, UploadError> {
        let is_complete = run.state == RunState::Succeeded && run.counts.failed == 0;
        Ok(removal_notice(run).is_none() && !(is_complete && self.store.are_outputs_fetched(run)?))
    }

    /// Returns the digests of these uploads, and of the files in those that are folders.
    pub(super) fn digests_in(&self, owner: &str, uploads: &[Upload]) -> io::Result<HashSet<Digest>> {
        let contents = || uploads.iter().map(|upload| upload.placed.content);
        let mut digests: HashSet<Digest> = contents().map(|content| content.digest).collect();
        let folders = contents().filter(|content| content.form == Form::Folder);
        for folder in folders.map(|content| content.digest).collect::<HashSet<_>>() {
            let entries = match self.manifest(owner, folder) {
                Ok(manifest) => manifest.entries,
                // Without its manifest, the folder's files are of no use to the run.
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData) =>
                {
                    Vec::new()
                }
                Err(error) => return Err(error),
            };
            for entry in entries {
                if let Item::File { digest, .. } = entry.item {
                    digests.insert(digest);
                }
            }
        }
        Ok(digests)
    }

    pub(super) fn manifest(&self, owner: &str, digest: Digest) -> io::Result<Manifest> {
        let mut json = Vec::new();
        File::open(self.disk.path(owner, Name::whole(digest)))?
            .take(LARGEST_MANIFEST.0)
            .read_to_end(&mut json)?;
        serde_json::from_slice(&json).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}
