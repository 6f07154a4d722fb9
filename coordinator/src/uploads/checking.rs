//! Checks the uploads that a run is submitted or retried with.

use std::collections::HashMap;
use std::path::Path;

use highwater_common::api::{LARGEST_MANIFEST, MOST_UPLOADED_FILES, link_stays_inside};
use highwater_common::content::{Digest, Form, Item, Placed, Upload};
use highwater_common::link::is_plain_path;
use highwater_common::units::Bytes;
use highwater_common::workflow::MAX_PATH_BYTES;

use super::disk::folder_name;
use super::error::UploadError;
use super::index::Index;
use super::state::Uploads;
use crate::store::StoreError;

const LONGEST_NAME: usize = 255;

/// What a file or a folder amounts to.
#[derive(Clone, Copy)]
struct Extent {
    size: Bytes,
    files: usize,
}

impl Uploads {
    /// Checks that the owner has all these uploads, and calls `mark_live` before any of them can be evicted.
    pub fn claim(
        &self,
        owner: &str,
        uploads: &[Upload],
        mark_live: impl FnOnce() -> Result<(), StoreError>,
    ) -> Result<(), UploadError> {
        if uploads.is_empty() {
            return Ok(mark_live()?);
        }
        check_paths(uploads.iter().map(|upload| upload.placed.path.as_str()))
            .map_err(UploadError::Invalid)?;
        let (owner, mut accounts) = (folder_name(owner), self.accounts());
        let (mut folders, mut files) = (HashMap::new(), 0);
        for Upload { placed: Placed { path, content }, .. } in uploads {
            let extent = match (content.form, folders.get(&content.digest)) {
                (Form::Folder, Some(known)) => *known,
                (Form::Folder, None) => {
                    let extent = self.check_folder(&mut accounts.index, &owner, path, content.digest)?;
                    *folders.entry(content.digest).or_insert(extent)
                }
                _ => Extent {
                    size: self.stored_size(&mut accounts.index, &owner, path, content.digest)?,
                    files: 1,
                },
            };
            require_size(path, content.size, extent.size)?;
            files += extent.files;
            if files > MOST_UPLOADED_FILES {
                return Err(UploadError::Invalid(format!(
                    "a run takes at most {MOST_UPLOADED_FILES} uploaded files. Pack some into an archive"
                )));
            }
        }
        Ok(mark_live()?)
    }

    /// Returns the size of an upload that is to have this path in a run.
    pub fn size_of(&self, owner: &str, path: &str, digest: Digest) -> Result<Bytes, UploadError> {
        self.stored_size(&mut self.accounts().index, &folder_name(owner), path, digest)
    }

    fn stored_size(
        &self,
        index: &mut Index,
        owner: &str,
        path: &str,
        digest: Digest,
    ) -> Result<Bytes, UploadError> {
        self.touch(index, owner, digest, false).ok_or_else(|| {
            UploadError::Conflict(format!(
                "{path} is not among your uploads, or has been evicted. Send it with PUT /api/v1/uploads/{digest}, \
                 or use `highwater submit --upload`"
            ))
        })
    }

    fn check_folder(
        &self,
        index: &mut Index,
        owner: &str,
        path: &str,
        digest: Digest,
    ) -> Result<Extent, UploadError> {
        let invalid =
            |cause: String| UploadError::Invalid(format!("the manifest of {path} is refused: {cause}"));
        if self.stored_size(index, owner, path, digest)? > LARGEST_MANIFEST {
            return Err(invalid(format!("it is larger than {LARGEST_MANIFEST}")));
        }
        let entries = self.manifest(owner, digest).map_err(|error| invalid(error.to_string()))?.entries;
        check_paths(entries.iter().map(|entry| entry.path.as_str())).map_err(invalid)?;
        let mut extent = Extent { size: Bytes::ZERO, files: entries.len().max(1) };
        for entry in entries {
            let inner = format!("{path}/{}", entry.path);
            match entry.item {
                _ if inner.len() > MAX_PATH_BYTES => {
                    return Err(invalid(format!("{inner} is too long a path")));
                }
                Item::File { digest, size_bytes, .. } => {
                    require_size(&inner, size_bytes, self.stored_size(index, owner, &inner, digest)?)?;
                    extent.size += size_bytes;
                }
                Item::Link { target }
                    if target.len() > MAX_PATH_BYTES || !link_stays_inside(&entry.path, &target) =>
                {
                    return Err(invalid(format!("the link {} may lead out of the folder", entry.path)));
                }
                Item::Link { .. } | Item::Folder => {}
            }
        }
        Ok(extent)
    }
}

fn require_size(path: &str, claimed: Bytes, stored: Bytes) -> Result<(), UploadError> {
    if claimed == stored {
        return Ok(());
    }
    Err(UploadError::Invalid(format!("{path} has {} bytes, and its size_bytes says {}", stored.0, claimed.0)))
}

/// Refuses paths that could leave their folder, enter Highwater's own, or get in each other's way.
fn check_paths<'a>(paths: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut sorted = Vec::new();
    for path in paths {
        if path.len() > MAX_PATH_BYTES || path.split('/').any(|name| name.len() > LONGEST_NAME) {
            return Err(format!(
                "an upload's path may have {MAX_PATH_BYTES} bytes, and each name in it {LONGEST_NAME}"
            ));
        } else if !is_plain_path(path) {
            return Err(format!("`{path}` is not a relative path with no empty part, `.` or `..`"));
        } else if path.split('/').any(|name| name == ".highwater" || name.starts_with(".highwater-")) {
            return Err(format!("`{path}` has a name that Highwater keeps for its own files"));
        }
        sorted.push(Path::new(path));
    }
    sorted.sort_unstable();
    match sorted.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
        Some([one, other]) if one == other => Err(format!("`{}` is given twice", one.display())),
        Some([outer, inner]) => Err(format!("`{}` lies inside `{}`", inner.display(), outer.display())),
        _ => Ok(()),
    }
}
