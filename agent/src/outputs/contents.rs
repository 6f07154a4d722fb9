//! What is at an output's path, and where each file of it came from.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::stored_path::StoredPath;
use crate::files::{FileStamp, is_own_folder};

/// One file, link or folder of an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The path inside the output. It is empty for the output itself.
    pub name: StoredPath,
    #[serde(flatten)]
    pub mark: FileStamp,
    pub origin: Origin,
}

impl Entry {
    /// Returns the entry's full path. `output` is the path of the output, or of the place where that was set aside.
    pub fn within(&self, output: &Path) -> PathBuf {
        within(output, &self.name.0)
    }

    pub fn is_unchanged_in(&self, output: &Path) -> bool {
        fs::symlink_metadata(self.within(output)).is_ok_and(|found| self.describes(&found))
    }

    pub fn describes(&self, found: &Metadata) -> bool {
        if self.is_folder() { found.is_dir() } else { !found.is_dir() && FileStamp::of(found) == self.mark }
    }

    /// Returns true if the entry is the output itself.
    pub fn is_whole(&self) -> bool {
        self.name.0.as_os_str().is_empty()
    }

    /// Returns true if the entry stays in place when the attempt that brought it fails. A download that is the whole
    /// output does not stay, as it would keep the earlier output from going back.
    pub fn outlasts_failure(&self) -> bool {
        self.origin.stays() && !(self.origin == Origin::Backdated && self.is_whole())
    }

    pub fn is_folder(&self) -> bool {
        self.origin == Origin::Folder
    }

    /// Returns true if the entry may be deleted because an attempt has made `newer` under the same name.
    pub fn is_superseded_by(&self, newer: &Self) -> bool {
        match self.origin {
            Origin::Written => !matches!(newer.origin, Origin::Folder | Origin::MovedIn),
            Origin::Unpacked | Origin::Backdated => self.mark == newer.mark,
            Origin::Folder | Origin::MovedIn | Origin::Precious => false,
        }
    }
}

fn within(output: &Path, name: &Path) -> PathBuf {
    if name.as_os_str().is_empty() { output.into() } else { output.join(name) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A folder that an attempt made.
    Folder,
    /// An attempt wrote the file and left its inputs as they were, so the file can be made again.
    Written,
    /// The file is new but has an old time, as from `tar x`. Either the task has inputs that it can come from, or the
    /// task succeeded.
    Unpacked,
    /// The file is new but has an old time, and may have been moved in from another file system.
    Backdated,
    /// The file is older than the attempt that brought it there.
    MovedIn,
    /// The file may hold something that cannot be made again: a user's work, or all that is left of an input.
    Precious,
}

impl Origin {
    /// Returns true if such a file stays in place when its attempt fails, and when its folder is made again.
    pub fn stays(self) -> bool {
        matches!(self, Self::Backdated | Self::MovedIn)
    }
}

/// The facts from which the origin of an attempt's new files is decided.
#[derive(Clone, Debug, Default)]
pub struct OriginEvidence {
    /// When the attempt began, by the file system's clock.
    pub since_ns: i64,
    /// The times of the attempt's input files, if none of those has changed.
    pub input_times: HashSet<i64>,
    /// The inputs that are gone from their places, and that their tasks can make again.
    pub remakeable: HashSet<FileStamp>,
    /// The attempt consumed an input that no task can make again, or nobody saw the attempt end.
    pub is_irreplaceable: bool,
}

impl OriginEvidence {
    /// Returns the origin of a file that was not there when the attempt began.
    pub fn origin(&self, found: &Metadata) -> Origin {
        let modified_ns = FileStamp::of(found).modified_ns;
        // A hard link is as old as its file, which is still at its other place.
        let is_new = is_born_since(found, self.since_ns) || (found.is_file() && found.nlink() > 1);
        if found.is_dir() {
            Origin::Folder
        } else if self.remakeable.contains(&FileStamp::of(found)) {
            Origin::Written
        } else if !is_new {
            Origin::MovedIn
        } else if modified_ns >= self.since_ns {
            if self.is_irreplaceable { Origin::Precious } else { Origin::Written }
        } else if self.input_times.contains(&modified_ns) {
            // Programs such as `gzip` and `cp -p` give a new file the time of the input that it was made from.
            Origin::Written
        } else if self.input_times.is_empty() {
            Origin::Backdated
        } else {
            Origin::Unpacked
        }
    }
}

/// Where the file system keeps no time of birth, the inode's last change is used. A move changes that too.
pub fn is_born_since(found: &Metadata, since_ns: i64) -> bool {
    let born = found.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    let changed_ns = i128::from(found.ctime()) * 1_000_000_000 + i128::from(found.ctime_nsec());
    born.filter(|born| !born.is_zero()).map_or(changed_ns, |born| born.as_nanos().cast_signed())
        >= since_ns.into()
}

/// Lists everything at an output by its name inside the output, with each folder before its contents. Links are not
/// followed, except the output itself if `follows_link` is true.
pub fn list(output: &Path, follows_link: bool) -> Vec<(PathBuf, Metadata)> {
    let top = if follows_link { fs::metadata(output) } else { fs::symlink_metadata(output) };
    let mut all: Vec<_> = top.into_iter().map(|top| (PathBuf::new(), top)).collect();
    let mut next = 0;
    while let Some((name, found)) = all.get(next) {
        next += 1;
        if found.is_dir() {
            let (folder, entries) = (name.clone(), fs::read_dir(within(output, name)));
            let entries =
                entries.into_iter().flatten().flatten().filter(|it| !is_own_folder(&it.file_name()));
            all.extend(
                entries.filter_map(|entry| Some((folder.join(entry.file_name()), entry.metadata().ok()?))),
            );
        }
    }
    all
}
