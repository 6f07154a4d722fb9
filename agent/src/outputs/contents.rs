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
    /// Inside the output. It is empty for the output itself.
    pub name: StoredPath,
    #[serde(flatten)]
    pub mark: FileStamp,
    pub origin: Origin,
}

impl Entry {
    /// Its path, where `output` is that of the output or of what stands for it.
    pub fn within(&self, output: &Path) -> PathBuf {
        within(output, &self.name.0)
    }

    pub fn is_unchanged_in(&self, output: &Path) -> bool {
        fs::symlink_metadata(self.within(output)).is_ok_and(|found| self.describes(&found))
    }

    pub fn describes(&self, found: &Metadata) -> bool {
        if self.is_folder() { found.is_dir() } else { !found.is_dir() && FileStamp::of(found) == self.mark }
    }

    /// Whether it is the output itself.
    pub fn is_whole(&self) -> bool {
        self.name.0.as_os_str().is_empty()
    }

    /// Whether it stays where it is when the attempt that brought it fails. A download that is the whole output does
    /// not, as it would keep the earlier one from going back.
    pub fn outlasts_failure(&self) -> bool {
        self.origin.stays() && !(self.origin == Origin::Backdated && self.is_whole())
    }

    pub fn is_folder(&self) -> bool {
        self.origin == Origin::Folder
    }

    /// Whether it may be deleted, now that an attempt has made `newer` under the same name.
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
    /// An attempt wrote it, and left its inputs as they were. So it can be made again.
    Written,
    /// It is new but has an old time, as from `tar x`. The task's inputs explain that, or it has succeeded.
    Unpacked,
    /// It is new but has an old time, and may have been moved in from another file system.
    Backdated,
    /// It is older than the attempt that brought it there.
    MovedIn,
    /// It may hold something that cannot be made again: a user's work, or all that is left of an input.
    Precious,
}

impl Origin {
    /// Whether it stays where it is when its attempt fails, and when its folder is made again.
    pub fn stays(self) -> bool {
        matches!(self, Self::Backdated | Self::MovedIn)
    }
}

/// What the origin of an attempt's new files is told by.
#[derive(Clone, Debug, Default)]
pub struct OriginEvidence {
    /// When the attempt began, by the file system's clock.
    pub since_ns: i64,
    /// The times of its input files, if those are all as they were.
    pub input_times: HashSet<i64>,
    /// The inputs that are gone from their places, and that their tasks can make again.
    pub remakeable: HashSet<FileStamp>,
    /// It used up an input that no task can make again, or nobody saw it end.
    pub is_irreplaceable: bool,
}

impl OriginEvidence {
    /// For a file that was not there when the attempt began.
    pub fn origin(&self, found: &Metadata) -> Origin {
        let modified_ns = FileStamp::of(found).modified_ns;
        // A hard link is as old as its file, which is still at its other place.
        let is_new = is_born_since(found, self.since_ns) || (found.is_file() && found.nlink() > 1);
        match () {
            () if found.is_dir() => Origin::Folder,
            () if self.remakeable.contains(&FileStamp::of(found)) => Origin::Written,
            () if !is_new => Origin::MovedIn,
            () if modified_ns >= self.since_ns && self.is_irreplaceable => Origin::Precious,
            // As `gzip` and `cp -p` do, it may have been given the time of the input that it was made from.
            () if modified_ns >= self.since_ns || self.input_times.contains(&modified_ns) => Origin::Written,
            () if self.input_times.is_empty() => Origin::Backdated,
            () => Origin::Unpacked,
        }
    }
}

/// Where the file system keeps no time of birth, the last change of the inode stands in. A move changes that too.
pub fn is_born_since(found: &Metadata, since_ns: i64) -> bool {
    let born = found.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    let changed_ns = i128::from(found.ctime()) * 1_000_000_000 + i128::from(found.ctime_nsec());
    born.filter(|born| !born.is_zero()).map_or(changed_ns, |born| born.as_nanos().cast_signed())
        >= since_ns.into()
}

/// All that is at an output, by its name inside that, with each folder before what it holds. Links are not
/// followed, except the output itself with `follows_link`.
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
