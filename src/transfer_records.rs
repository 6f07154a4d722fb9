//! What `submit --upload` and `download` remember about a project's files, in its `.highwater/`.
//!
//! A record that is missing or damaged only causes a file to be hashed again, or to be kept where it could have gone.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use highwater_agent::project::own_folder;
use highwater_common::content::Digest;
use highwater_common::ids::RunId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const UPLOADS: &str = "uploads.json";
const DOWNLOADS: &str = "downloads.json";

/// If a file has the same stamp as before, it has not been changed or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified_ns: i64,
    /// The time of the inode's last change, which no user can set.
    pub changed_ns: i64,
    inode: u64,
}

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        let nanoseconds = |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            size: found.len(),
            modified_ns: nanoseconds(found.mtime(), found.mtime_nsec()),
            changed_ns: nanoseconds(found.ctime(), found.ctime_nsec()),
            inode: found.ino(),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hashed {
    pub stamp: Stamp,
    pub digest: Digest,
}

/// A declared output as a download left it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Downloaded {
    pub run: RunId,
    pub stamp: Stamp,
    pub digest: Digest,
}

impl Downloaded {
    /// A file that was touched or copied is compared by its content.
    pub fn describes(&self, file: &Path) -> bool {
        let found = fs::symlink_metadata(file).ok().filter(|found| found.is_file());
        found.is_some_and(|found| {
            Stamp::of(&found) == self.stamp
                || (found.len() == self.stamp.size && digest_of(file).is_ok_and(|own| own == self.digest))
        })
    }
}

pub fn digest_of(file: &Path) -> io::Result<Digest> {
    Ok(Digest(blake3::Hasher::new().update_reader(fs::File::open(file)?)?.finalize()))
}

pub struct Records<T> {
    file: PathBuf,
    /// The paths start from the project's folder.
    pub by_path: BTreeMap<String, T>,
}

pub fn of_uploads(root: &Path) -> Records<Hashed> {
    Records::load(own_folder(root).join(UPLOADS))
}

/// Returns `None` unless `root` is a project from which a run has been uploaded. No other folder gets a `.highwater/`.
pub fn of_downloads(root: &Path) -> Option<Records<Downloaded>> {
    let own = own_folder(root);
    own.join(UPLOADS).exists().then(|| Records::load(own.join(DOWNLOADS)))
}

impl<T: Serialize + DeserializeOwned> Records<T> {
    fn load(file: PathBuf) -> Self {
        let by_path = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { file, by_path: by_path.unwrap_or_default() }
    }

    /// A project may be read-only, so this never fails.
    pub fn save(&self) {
        let write = || {
            let folder = self.file.parent().unwrap_or(&self.file);
            if fs::create_dir(folder).is_ok() {
                fs::write(folder.join(".gitignore"), "*\n")?;
            }
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&serde_json::to_vec(&self.by_path)?)?;
            io::Result::Ok(draft.persist(&self.file)?)
        };
        _ = write();
    }
}
