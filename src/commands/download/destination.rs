//! The local folder that a download writes to. A file gets its name only when it is whole, and no path that the
//! server names can lead out of the folder.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use highwater_common::link::{ServedFile, is_plain_path};
use highwater_common::units::Time;
use tempfile::NamedTempFile;

use crate::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placed {
    Written,
    /// The local file already had the same content.
    AlreadyThere,
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::BadInput(format!("cannot write {}: {error}", path.display()))
}

pub struct Destination {
    root: PathBuf,
    overwrite: bool,
    /// The folders that may have new entries.
    used: BTreeSet<PathBuf>,
}

impl Destination {
    pub fn new(root: PathBuf, overwrite: bool) -> Self {
        Self { root, overwrite, used: BTreeSet::new() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Checks a path that the server has listed in answer to `asked_for`, and makes the folders above it.
    pub fn target(&mut self, path: &str, asked_for: &str) -> Result<Target, Failure> {
        if !is_plain_path(path) || !Path::new(path).starts_with(asked_for) {
            return Err(Failure::bad_input(
                "the server named a path outside what was asked for, so it is refused",
            ));
        }
        let mut folder = self.root.clone();
        if self.used.insert(folder.clone()) {
            fs::create_dir_all(&folder).map_err(cannot_write(&folder))?;
        }
        for name in Path::new(path).parent().into_iter().flatten() {
            folder.push(name);
            match fs::symlink_metadata(&folder) {
                Ok(found) if found.is_dir() => {}
                Ok(_) => {
                    let cause = format!("{} is a file or a link, and not a folder", folder.display());
                    return Err(Failure::BadInput(cause));
                }
                Err(_) => fs::create_dir(&folder).map_err(cannot_write(&folder))?,
            }
            self.used.insert(folder.clone());
        }
        let path = self.root.join(path);
        Ok(Target { existing: fs::symlink_metadata(&path).ok(), path, folder, overwrite: self.overwrite })
    }

    /// Waits until the new names are on disk, since the user may go on to discard the only other copy.
    pub fn sync(&self) -> Result<(), Failure> {
        for folder in &self.used {
            // A folder may be closed to reading, and some file systems cannot sync one.
            match File::open(folder).map(|opened| opened.sync_all()) {
                Ok(Err(error)) if error.kind() != ErrorKind::InvalidInput => {
                    return Err(cannot_write(folder)(error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The place of one file.
pub struct Target {
    path: PathBuf,
    folder: PathBuf,
    existing: Option<Metadata>,
    overwrite: bool,
}

impl Target {
    fn existing_of_same_size(&self, remote: &ServedFile) -> Option<&Metadata> {
        self.existing.as_ref().filter(|local| local.is_file() && local.len() == remote.size_bytes.0)
    }

    /// A download gives a file the time that it has on its node, to the microsecond. So a file of the same size and
    /// time comes from an earlier download, and is not fetched again.
    pub fn is_up_to_date(&self, remote: &ServedFile) -> bool {
        let modified = self.existing_of_same_size(remote).and_then(|local| local.modified().ok());
        // A time of whole seconds was probably set by hand or by an archive, and may be shared by other contents.
        let is_precise = (remote.modified_at - Time::EPOCH).subsec_micros() != 0;
        is_precise && modified.map(Time::from) == Some(remote.modified_at)
    }

    /// Refuses, before anything is fetched, a local file that is sure to differ and may not be replaced.
    pub fn require_replaceable(&self, remote: &ServedFile) -> Result<(), Failure> {
        if self.existing.is_some() && self.existing_of_same_size(remote).is_none() && !self.overwrite {
            return Err(self.differs());
        }
        Ok(())
    }

    fn differs(&self) -> Failure {
        Failure::BadInput(format!("{} exists and differs. --overwrite replaces it", self.path.display()))
    }

    /// Makes a file beside the target, which is deleted when it is dropped.
    pub fn draft(&self, remote: &ServedFile) -> Result<NamedTempFile, Failure> {
        // The umask still applies.
        let mode = Permissions::from_mode(if remote.executable { 0o777 } else { 0o666 });
        let draft = tempfile::Builder::new()
            .prefix(".highwater-download-")
            .permissions(mode)
            .tempfile_in(&self.folder);
        draft.map_err(cannot_write(&self.path))
    }

    pub fn place(&self, draft: NamedTempFile, remote: &ServedFile) -> Result<Placed, Failure> {
        if self.existing_of_same_size(remote).is_some() && same_content(draft.path(), &self.path)? {
            return Ok(Placed::AlreadyThere);
        }
        // Without the time, a later download only has to compare the contents.
        _ = draft.as_file().set_modified(SystemTime::UNIX_EPOCH + (remote.modified_at - Time::EPOCH));
        draft.as_file().sync_all().map_err(cannot_write(&self.path))?;
        let placed =
            if self.overwrite { draft.persist(&self.path) } else { draft.persist_noclobber(&self.path) };
        match placed {
            Ok(_) => Ok(Placed::Written),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Err(self.differs()),
            Err(failed) => Err(cannot_write(&self.path)(failed.error)),
        }
    }
}

pub fn same_content(left: &Path, right: &Path) -> Result<bool, Failure> {
    let compare = || {
        let (mut left, mut right) = (BufReader::new(File::open(left)?), BufReader::new(File::open(right)?));
        loop {
            let (ours, theirs) = (left.fill_buf()?, right.fill_buf()?);
            let length = ours.len().min(theirs.len());
            if length == 0 || ours[..length] != theirs[..length] {
                return io::Result::Ok(ours.is_empty() && theirs.is_empty());
            }
            left.consume(length);
            right.consume(length);
        }
    };
    compare().map_err(|error| Failure::file(right, error))
}
