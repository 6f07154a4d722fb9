//! Finds and removes the copies of objects in a run directory, for `highwater clean`.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use highwater_common::s3::use_lock;
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::OBJECTS_FOLDER;
use serde::Serialize;

use crate::copies::Copies;

#[derive(Debug, Default, Serialize)]
pub struct KeptCopies {
    /// The copies that are as they arrived, and the downloads that were broken off.
    pub files: usize,
    pub size_bytes: Bytes,
    /// The files among the copies that a task has changed or put there. They may be the only copy.
    pub other_files: usize,
    /// True if a task or a fetch is using the copies. Nothing is removed then.
    pub in_use: bool,
    pub removed: bool,
}

/// Counts the copies, and removes them if `removes` is true. With `all`, the other files among them go too.
pub fn copies_in(project: &Path, removes: bool, all: bool) -> io::Result<KeptCopies> {
    let mut kept = KeptCopies::default();
    let lock = File::options().write(true).open(use_lock(project)).ok();
    kept.in_use = lock.as_ref().is_some_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)));
    let (project, removes, mut seen) =
        (Copies { root: project.into() }, removes && !kept.in_use, HashSet::new());
    for copies in project.other_workdirs().iter().chain([&project]) {
        let buckets = fs::read_dir(copies.file(OBJECTS_FOLDER)).into_iter().flatten().flatten();
        let buckets = buckets.filter_map(|entry| entry.file_name().into_string().ok());
        let buckets: Vec<String> = buckets
            .filter(|name| !name.starts_with('.'))
            .map(|name| format!("{OBJECTS_FOLDER}{name}"))
            .collect();
        let (mut spare, mut others) = (Vec::new(), Vec::new());
        for path in buckets.iter().flat_map(|bucket| copies.walk(bucket).0) {
            let note = copies.beside_note(&path, "json");
            let list = if copies.intact(&path).is_some() { &mut spare } else { &mut others };
            list.push((copies.file(&path), Some(note)));
        }
        for entry in fs::read_dir(copies.notes()).into_iter().flatten().flatten() {
            match entry.path().extension().and_then(|it| it.to_str()) {
                Some("part" | "draft") => spare.push((entry.path(), None)),
                Some("fetched") if removes => _ = fs::remove_file(entry.path()),
                _ => {}
            }
        }
        // The copies in several working directories are links to one file.
        for found in spare.iter().filter_map(|(file, _)| fs::symlink_metadata(file).ok()) {
            if seen.insert((found.dev(), found.ino())) {
                kept.files += 1;
                kept.size_bytes += Bytes(found.len());
            }
        }
        kept.other_files += others.len();
        if removes {
            for (file, note) in spare.iter().chain(others.iter().filter(|_| all)) {
                fs::remove_file(file)?;
                _ = note.as_ref().map(fs::remove_file);
                kept.removed = true;
            }
            buckets.iter().for_each(|bucket| copies.remove_empty_folders(bucket));
        }
    }
    Ok(kept)
}
