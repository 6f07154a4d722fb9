//! Keeps leftovers out of sight while a task reads their folder, since its command may list that folder itself.
//!
//! Several tasks may hide leftovers at once, on several nodes. Each holds a shared lock, and the last to end puts the
//! files back. If that task dies first, the next task of the workflow does. Tasks that take leftovers share another
//! lock. The two sorts of task wait for each other only while there are leftovers.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;
use highwater_common::workflow::normalize;

use super::aside::{self, places};
use super::record::{Lock, Records};
use super::stored_path::StoredPath;

/// This file has a line of JSON for each hidden path, with where it was and where it is.
const HIDDEN: &str = "hidden.jsonl";
const HIDE_LOCK: &str = "hiders.lock";
const SHOW_LOCK: &str = "takers.lock";

#[derive(Debug)]
pub struct Leftover {
    /// A file, or a folder that holds nothing else.
    pub path: PathBuf,
    /// The input through which the leftover was found.
    pub anchor: PathBuf,
}

/// One task's lock that keeps leftovers hidden, or keeps them visible. Dropping it releases the lock.
#[derive(Debug)]
pub struct VisibilityLock {
    records: Records,
    lock: Option<Lock>,
}

fn open(records: &Records, name: &str) -> Option<fs::File> {
    records.open(&records.folder.join(name)).ok()
}

fn hidden_list(records: &Records) -> PathBuf {
    records.folder.join(HIDDEN)
}

fn read_hidden(records: &Records) -> Vec<(PathBuf, PathBuf)> {
    let lines = fs::read(hidden_list(records)).unwrap_or_default();
    let pairs = lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    pairs
        .map(|(path, place): (StoredPath, StoredPath)| (records.absolute(&path), records.absolute(&place)))
        .collect()
}

/// The folders from which tasks have hidden something, as far as the list had grown when it was last read.
#[derive(Default)]
pub struct EmptiedFolders {
    list_length: u64,
    folders: HashSet<PathBuf>,
}

impl EmptiedFolders {
    pub fn contains(&mut self, records: &Records, folder: &Path) -> bool {
        let length = fs::metadata(hidden_list(records)).map_or(0, |list| list.len());
        if std::mem::replace(&mut self.list_length, length) != length {
            self.folders =
                read_hidden(records).iter().filter_map(|(path, _)| path.parent().map(normalize)).collect();
        }
        self.folders.contains(&normalize(folder))
    }
}

impl VisibilityLock {
    pub fn is_anything_hidden(records: &Records) -> bool {
        hidden_list(records).exists()
    }

    /// Whether any of these paths is hidden just now, by itself or with its folder.
    pub fn hides_any_of(records: &Records, mut paths: impl Iterator<Item = PathBuf>) -> bool {
        let hidden: HashSet<PathBuf> = read_hidden(records).iter().map(|(path, _)| normalize(path)).collect();
        paths.any(|path| normalize(&path).ancestors().any(|it| hidden.contains(it)))
    }

    /// Puts hidden files back, unless a task still needs them hidden. Returns true if nothing is hidden afterwards.
    pub fn restore_hidden(records: &Records) -> bool {
        if !Self::is_anything_hidden(records) {
            return true;
        }
        let Some(_alone) = Lock::try_exclusive(open(records, HIDE_LOCK)) else { return false };
        // Go backwards, since a folder may have been hidden after a file in it.
        for (path, place) in read_hidden(records).into_iter().rev() {
            aside::put_back(&place, &path);
            aside::prune(&place);
        }
        _ = fs::remove_file(hidden_list(records));
        true
    }

    /// Takes the lock for a task with `leftovers: true`. Returns `None` while another task needs the leftovers
    /// hidden.
    pub fn try_keep_visible(records: &Records) -> Option<Self> {
        let lock = Lock::shared(open(records, SHOW_LOCK));
        Self::restore_hidden(records).then(|| Self { records: records.clone(), lock: Some(lock) })
    }

    /// Call it before looking for leftovers, so that those which another task has hidden stay hidden.
    pub fn keep_hidden(records: &Records) -> Self {
        Self { records: records.clone(), lock: Some(Lock::shared(open(records, HIDE_LOCK))) }
    }

    /// Hides the leftovers. Returns false while a task that takes leftovers is running.
    pub fn try_hide(&self, run: RunId, leftovers: &[Leftover]) -> io::Result<bool> {
        if leftovers.is_empty() {
            return Ok(true);
        }
        let records = &self.records;
        let Some(_alone) = Lock::try_exclusive(open(records, SHOW_LOCK)) else { return Ok(false) };
        let mut list = records.open(&hidden_list(records))?;
        io::Seek::seek(&mut list, io::SeekFrom::End(0))?;
        for Leftover { path, anchor } in leftovers {
            let mut moved = Ok(());
            for place in places(records, run, "hidden", path, anchor) {
                let line = serde_json::to_string(&(records.stored(path), records.stored(&place.path)))?;
                list.write_all(format!("\n{line}").as_bytes())?;
                moved = place.take(records, path, &place.path);
                if moved.is_ok() {
                    break;
                }
            }
            moved.map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", records.name(path).display()))
            })?;
        }
        Ok(true)
    }
}

impl Drop for VisibilityLock {
    fn drop(&mut self) {
        self.lock = None;
        Self::restore_hidden(&self.records);
    }
}
