//! Finds what a command has done to files besides writing to them: moved, removed, emptied or made them.
//!
//! It looks at the paths that the command line names, and at the entries of the working folder and of named folders.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The characters that separate paths in the text of a shell command or a script.
const BETWEEN_PATHS: &[u8] = b" \t\n;&|<>()'\"`=,";

/// The kernel stamps files by a clock that lags by up to this much.
const CLOCK_LAG: Duration = Duration::from_millis(10);

/// The identity of a file. It changes when a path leads to another file, or when a regular file is modified.
#[derive(PartialEq, Eq)]
struct Stamp {
    inode: u64,
    changed_at: Option<(i64, i64)>,
    size: Option<u64>,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).or_else(|_| fs::symlink_metadata(path)).ok()?;
        let plain = Some(&metadata).filter(|metadata| metadata.is_file());
        let changed_at = plain.map(|metadata| (metadata.mtime(), metadata.mtime_nsec()));
        Some(Self { inode: metadata.ino(), changed_at, size: plain.map(Metadata::len) })
    }
}

/// The names and inodes in a folder.
fn entries(folder: &Path) -> HashSet<(OsString, u64)> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.map(|entry| (entry.file_name(), entry.ino())).collect()
}

pub struct Snapshot {
    taken_at: SystemTime,
    /// Each word that may be a path, with `None` if no file was there.
    named: Vec<(PathBuf, Option<Stamp>)>,
    folders: Vec<(PathBuf, HashSet<(OsString, u64)>)>,
}

impl Snapshot {
    pub fn take(command: &[OsString], inputs: &[String]) -> Self {
        let arguments = command.iter().map(|word| word.as_bytes()).chain(inputs.iter().map(String::as_bytes));
        let words =
            arguments.flat_map(|whole| whole.split(|byte| BETWEEN_PATHS.contains(byte)).chain([whole]));
        let paths: BTreeSet<&Path> =
            words.filter(|word| !word.is_empty()).map(|word| Path::new(OsStr::from_bytes(word))).collect();
        let folders = paths.iter().copied().filter(|path| path.is_dir()).chain([Path::new(".")]);
        Self {
            taken_at: SystemTime::now(),
            folders: folders.map(|folder| (folder.into(), entries(folder))).collect(),
            named: paths.into_iter().map(|path| (path.into(), Stamp::of(path))).collect(),
        }
    }

    /// Returns whether the file was created since the snapshot. That is false for an older file that was moved into
    /// place, and if the file system records no creation times.
    fn is_new(&self, metadata: &Metadata) -> bool {
        metadata.created().is_ok_and(|born| born + CLOCK_LAG >= self.taken_at)
    }

    /// Returns a file that existed before, and has since been changed, replaced, moved or removed.
    pub fn first_changed(&self) -> Option<PathBuf> {
        let changed = self.named.iter().find(|(path, was)| match was {
            Some(_) => Stamp::of(path) != *was,
            None => fs::symlink_metadata(path).is_ok_and(|metadata| !self.is_new(&metadata)),
        });
        if let Some((path, _)) = changed {
            return Some(path.clone());
        }
        for (folder, before) in &self.folders {
            if let Some((name, _)) = before.difference(&entries(folder)).next() {
                return Some(folder.join(name));
            }
        }
        None
    }

    /// Returns the named regular files that were created since the snapshot and are not empty, each once and with
    /// its size.
    pub fn new_files(&self) -> Vec<(PathBuf, u64)> {
        let mut seen = HashSet::new();
        let mut files = Vec::new();
        for (path, _) in self.named.iter().filter(|(_, was)| was.is_none()) {
            let Ok(metadata) = fs::symlink_metadata(path) else { continue };
            let has_content = metadata.is_file() && metadata.len() > 0;
            if self.is_new(&metadata) && has_content && seen.insert((metadata.dev(), metadata.ino())) {
                files.push((path.clone(), metadata.len()));
            }
        }
        files
    }
}
