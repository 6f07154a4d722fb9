//! Lists and removes an owner's uploads.

use highwater_common::api::{RemovedUploads, StoredUpload, UploadPage};
use highwater_common::content::Digest;

use super::disk::folder_name;
use super::error::UploadError;
use super::index::{Entry, Name};
use super::pins::Pins;
use super::state::{Accounts, Uploads};

fn describe(pins: &Pins, owner: &str, name: Name, entry: Entry) -> StoredUpload {
    StoredUpload {
        digest: name.digest,
        is_whole: name.is_whole,
        size_bytes: entry.size,
        used_at: entry.used_at,
        pinned_by: pins.runs_with(owner, name).to_vec(),
    }
}

fn unknown(label: &str) -> UploadError {
    UploadError::Unknown(format!("you have no upload {label}. GET /api/v1/uploads lists yours"))
}

impl Uploads {
    pub fn list(&self, owner: &str, after: Option<Digest>, limit: usize) -> Result<UploadPage, UploadError> {
        let (owner, pins) = (folder_name(owner), self.pins()?);
        let accounts = self.accounts();
        let entries = || accounts.index.entries_of(&owner);
        let mut rest = entries().filter(|(name, _)| Some(name.digest) > after).peekable();
        let mut page: Vec<_> = rest.by_ref().take(limit).collect();
        let last = page.last().map(|(name, _)| name.digest);
        // A part and a whole file may have one digest, and the cursor cannot tell them apart.
        page.extend(rest.next_if(|(name, _)| Some(name.digest) == last));
        Ok(UploadPage {
            next: rest.peek().and(last).map(|digest| digest.to_string()),
            uploads: page.into_iter().map(|(name, entry)| describe(&pins, &owner, name, entry)).collect(),
            files: entries().count() as u64,
            size_bytes: entries().map(|(_, entry)| entry.size).sum(),
            pinning_runs: pins.runs_of(&owner).into_iter().collect(),
            limit_bytes: self.limit,
        })
    }

    /// Describes the whole file with this digest, or else what has arrived under this label.
    pub fn show(&self, owner: &str, label: &str) -> Result<StoredUpload, UploadError> {
        let (owner, part, pins) = (folder_name(owner), Name::part(label), self.pins()?);
        let mut accounts = self.accounts();
        for name in [Name::whole(part.digest), part] {
            if let Some(size) = self.disk.size(&owner, name) {
                let entry = accounts.index.get_mut(&owner, name).map_or(self.new_entry(size), |entry| *entry);
                return Ok(describe(&pins, &owner, name, entry));
            }
        }
        Err(unknown(label))
    }

    pub fn remove(&self, owner: &str, label: &str) -> Result<RemovedUploads, UploadError> {
        let (owner, part, mut accounts) = (folder_name(owner), Name::part(label), self.accounts());
        let whole = Name::whole(part.digest);
        if let Some(run) = self.pins()?.runs_with(&owner, whole).first() {
            return Err(UploadError::Conflict(format!(
                "run {0} may still need this upload. Wait for its end, and `highwater discard {0}`",
                run.short()
            )));
        }
        match self.remove_each(&mut accounts, &owner, [whole, part])? {
            RemovedUploads { files: 0, .. } => Err(unknown(label)),
            removed => Ok(removed),
        }
    }

    /// Removes all the owner's uploads that no run needs.
    pub fn clear(&self, owner: &str) -> Result<RemovedUploads, UploadError> {
        let (owner, mut accounts) = (folder_name(owner), self.accounts());
        let pins = self.pins()?;
        let names = accounts.index.entries_of(&owner).map(|(name, _)| name);
        let (free, pinned): (Vec<_>, Vec<_>) =
            names.partition(|name| pins.runs_with(&owner, *name).is_empty());
        Ok(RemovedUploads { pinned: pinned.len() as u64, ..self.remove_each(&mut accounts, &owner, free)? })
    }

    fn remove_each(
        &self,
        accounts: &mut Accounts,
        owner: &str,
        names: impl IntoIterator<Item = Name>,
    ) -> Result<RemovedUploads, UploadError> {
        let mut removed = RemovedUploads::default();
        for name in names {
            if let Some(size) = accounts.index.get_mut(owner, name).map(|entry| entry.size) {
                self.disk.remove(owner, name)?;
                accounts.index.remove(owner, name);
                removed.files += 1;
                removed.size_bytes += size;
            }
        }
        Ok(removed)
    }
}
