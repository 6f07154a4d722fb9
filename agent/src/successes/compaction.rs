//! Merges the files of a list whose writers have ended, and leaves out the lines that later ones supersede.
//!
//! The merged file is in place before the others are removed. A line that is in two files counts once, so neither a
//! crash nor a second compaction at the same time does harm.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use highwater_common::units::Bytes;

use super::frames;
use super::list::{self, ENDING, List, UNFINISHED};
use crate::outputs::Records;

/// With more files than this, they are merged however small they are.
const MOST_FILES: usize = 16;
/// Up to this size, a list is not merged for the sake of its size.
const SMALL_LIST: Bytes = Bytes::kib(64);
/// Where no lock can tell, a file that has not been written for this long has no writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// Makes a file that nobody reads until it is renamed to end in [`ENDING`]. It is locked while it is open.
pub fn create(records: &Records) -> io::Result<(File, PathBuf)> {
    let folder = list::folder_of(records);
    records.make_folders(&folder)?;
    let path = folder.join(format!("{}.{UNFINISHED}", uuid::Uuid::new_v4().simple()));
    let file = records.open(&path)?;
    _ = file.try_lock();
    Ok((file, path))
}

fn is_abandoned(path: &Path) -> bool {
    let modified = fs::metadata(path).and_then(|found| found.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
}

/// Returns the size of a file, if it has no writer and is of this version of the format.
fn size_if_closed(path: &Path) -> Option<u64> {
    let (file, mut start) = (File::open(path).ok()?, [0; frames::HEADER.len()]);
    let is_closed = match file.try_lock_shared() {
        Ok(()) => true,
        Err(TryLockError::WouldBlock) => false,
        Err(TryLockError::Error(_)) => is_abandoned(path),
    };
    let is_foreign = file.read_exact_at(&mut start, 0).is_ok() && frames::is_of_another_version(&start);
    (is_closed && !is_foreign).then_some(file.metadata().ok()?.len())
}

/// Chooses the files to merge. The largest is rewritten only once the others come to half its size, so the work
/// stays in proportion to what has been added.
fn choose(mut closed: Vec<(u64, PathBuf)>) -> Vec<PathBuf> {
    closed.sort_unstable();
    let Some(((largest, _), others)) = closed.split_last() else { return Vec::new() };
    let added: u64 = others.iter().map(|(size, _)| size).sum();
    let (has_grown, is_scattered) = (added >= largest / 2, closed.len() > MOST_FILES);
    let count = match (has_grown, is_scattered) {
        (true, true) => closed.len(),
        (true, false) if added > SMALL_LIST.0 => closed.len(),
        (false, true) => others.len(),
        _ => 0,
    };
    closed.into_iter().take(count).map(|(_, path)| path).collect()
}

/// Compacts a workflow's list, if that is due.
pub fn compact(records: &Records) -> io::Result<()> {
    let folder = list::folder_of(records);
    for path in list::files_in(&folder, UNFINISHED).iter().filter(|path| is_abandoned(path)) {
        _ = fs::remove_file(path);
    }
    let all = list::files_in(&folder, ENDING).into_iter();
    let chosen = choose(all.filter_map(|path| Some((size_if_closed(&path)?, path))).collect());
    if chosen.is_empty() { Ok(()) } else { merge(records, &chosen) }
}

pub(super) fn merge(records: &Records, paths: &[PathBuf]) -> io::Result<()> {
    let Some(list) = List::of_files(paths) else { return Ok(()) };
    let (mut file, path) = create(records)?;
    // Without the sync, a power failure could lose the whole list and not just its latest lines.
    let written = file.write_all(&list.as_one_file()).and_then(|()| file.sync_data());
    if let Err(error) = written.and_then(|()| fs::rename(&path, path.with_extension(ENDING))) {
        _ = fs::remove_file(&path);
        return Err(error);
    }
    for path in paths {
        _ = fs::remove_file(path);
    }
    Ok(())
}
