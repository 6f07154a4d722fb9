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

/// What stands between the paths in a shell's or another language's text.
const BETWEEN_PATHS: &[u8] = b" \t\n;&|<>()'\"`=,";

/// The kernel stamps files by a clock that lags by up to this much.
const CLOCK_LAG: Duration = Duration::from_millis(10);

/// Differs once a path leads to another file, or once a plain file has changed.
#[derive(PartialEq, Eq)]
struct Stamp {
    inode: u64,
    changed_at: Option<(i64, i64)>,
    size: Option<u64>,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let facts = fs::metadata(path).or_else(|_| fs::symlink_metadata(path)).ok()?;
        let plain = Some(&facts).filter(|facts| facts.is_file());
        let changed_at = plain.map(|facts| (facts.mtime(), facts.mtime_nsec()));
        Some(Self { inode: facts.ino(), changed_at, size: plain.map(Metadata::len) })
    }
}

/// The names and inodes in a folder.
fn entries(folder: &Path) -> HashSet<(OsString, u64)> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.map(|entry| (entry.file_name(), entry.ino())).collect()
}

pub struct Snapshot {
    taken_at: SystemTime,
    /// Each word that may be a path, with `None` where nothing was.
    named: Vec<(PathBuf, Option<Stamp>)>,
    folders: Vec<(PathBuf, HashSet<(OsString, u64)>)>,
}

impl Snapshot {
    pub fn take(command: &[OsString], inputs: &[String]) -> Self {
        let arguments = command.iter().map(|it| it.as_bytes()).chain(inputs.iter().map(String::as_bytes));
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

    /// False for a file that was moved to its place from elsewhere, and where the file system does not say.
    fn is_new(&self, facts: &Metadata) -> bool {
        facts.created().is_ok_and(|born| born + CLOCK_LAG >= self.taken_at)
    }

    /// A file that was there, and has since been changed, replaced, moved or removed.
    pub fn first_changed(&self) -> Option<PathBuf> {
        let changed = self.named.iter().find(|(path, was)| match was {
            Some(_) => Stamp::of(path) != *was,
            None => fs::symlink_metadata(path).is_ok_and(|facts| !self.is_new(&facts)),
        });
        changed.map(|(path, _)| path.clone()).or_else(|| {
            self.folders.iter().find_map(|(folder, before)| {
                before.difference(&entries(folder)).next().map(|(name, _)| folder.join(name))
            })
        })
    }

    /// The named plain files that have been made since and have content, each once and with its size.
    pub fn new_files(&self) -> Vec<(PathBuf, u64)> {
        let mut seen = HashSet::new();
        let absent = self.named.iter().filter(|(_, was)| was.is_none());
        let found = absent.filter_map(|(path, _)| Some((path, fs::symlink_metadata(path).ok()?)));
        found
            .filter(|(_, facts)| self.is_new(facts))
            .filter(|(_, facts)| {
                facts.is_file() && facts.len() > 0 && seen.insert((facts.dev(), facts.ino()))
            })
            .map(|(path, facts)| (path.clone(), facts.len()))
            .collect()
    }
}
