//! Moves files out of the way and back. Each move is a rename, so nothing is copied and a crash leaves no partial
//! file.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use highwater_common::ids::RunId;

use super::contents::Entry;
use super::record::{Records, make_folder_like};
use crate::files::{is_absent, is_own_folder};

/// The folder for set-aside files that are on another file system than the run directory.
const BESIDE: &str = ".highwater-aside";
/// Another attempt may remove an empty folder between its creation and its use, so a move is tried this many times.
const MOST_TRIES: usize = 20;

/// Where files are set aside in Highwater's own folder.
pub fn main_store(own: &Path) -> PathBuf {
    own.join("aside")
}

/// Returns the folder of set-aside files in which a path lies. Nothing outside such a folder is ever deleted,
/// whatever a record says.
fn store_of(path: &Path) -> Option<&Path> {
    let is_own = |folder: &Path| folder.file_name().is_some_and(is_own_folder);
    let is_store =
        |it: &&Path| it.ends_with(BESIDE) || (it.ends_with("aside") && it.parent().is_some_and(is_own));
    path.ancestors().take_while(|folder| !folder.ends_with("..")).find(is_store)
}

/// Deletes a file that was set aside.
pub fn delete(path: &Path) -> io::Result<()> {
    store_of(path).ok_or_else(|| io::Error::other("it is not among the files that were set aside"))?;
    fs::remove_file(path)?;
    prune(path);
    Ok(())
}

/// A free path to which a file or folder can be moved. The folders above it copy the layout of the original's
/// folders.
#[derive(Clone, Debug)]
pub struct Place {
    pub path: PathBuf,
    /// The top of the copied layout, such as `.highwater/aside/3f2a91c0/earlier`.
    layout_root: PathBuf,
}

/// Returns the places to which `path` could be moved, best first: in the run directory, beside `anchor`, and inside
/// `anchor`.
pub fn places(
    records: &Records,
    run: RunId,
    label: &str,
    path: &Path,
    anchor: &Path,
) -> impl Iterator<Item = Place> {
    let name = records.name(path);
    let parts = name.components().filter(|part| matches!(part, Component::Normal(_)));
    let mut from_root: PathBuf = parts.collect();
    if from_root.as_os_str().is_empty() {
        from_root.push("run-directory");
    }
    let near = anchor.parent().into_iter().chain([anchor]).filter_map(move |folder| {
        let inside = path.strip_prefix(folder).ok()?;
        Some((
            folder.join(BESIDE),
            Path::new(".").join(inside).join(if path == folder { "contents" } else { "" }),
        ))
    });
    [(main_store(&records.own), from_root)].into_iter().chain(near).map(move |(store, inside)| {
        let place = |number: u32| {
            let label = if number == 1 { label.into() } else { format!("{label}-{number}") };
            let layout_root = store.join(run.short()).join(label);
            Place { path: layout_root.join(&inside).components().collect(), layout_root }
        };
        (1..).map(place).find(|place| fs::symlink_metadata(&place.path).is_err()).unwrap_or_else(|| place(1))
    })
}

impl Place {
    fn make_layout_root(&self, records: &Records) -> io::Result<()> {
        let Some(beside) = self.layout_root.ancestors().find(|folder| folder.ends_with(BESIDE)) else {
            return records.make_folders(&self.layout_root);
        };
        let model = beside.parent().unwrap_or(beside);
        let folders = [beside, self.layout_root.parent().unwrap_or(beside), &self.layout_root];
        folders.into_iter().try_for_each(|folder| make_folder_like(folder, model))
    }

    /// Moves one file or folder to `to`, which is this place's path or lies inside it.
    pub fn take(&self, records: &Records, from: &Path, to: &Path) -> io::Result<()> {
        let mut tries = 0;
        loop {
            let moved = fs::rename(from, to);
            if !moved.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) || tries == MOST_TRIES
            {
                return moved;
            } else if is_absent(from) {
                return Ok(());
            }
            tries += 1;
            match self.make_layout_root(records).and_then(|()| make_parents_like(to, from)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }

    /// Moves entries of an output here. After an error, some may have been moved.
    pub fn take_entries(&self, records: &Records, output: &Path, entries: &[Entry]) -> io::Result<()> {
        for entry in entries.iter().filter(|entry| !entry.is_folder()) {
            self.take(records, &entry.within(output), &entry.within(&self.path))?;
        }
        remove_empty_folders(output, entries);
        Ok(())
    }
}

/// Makes the missing folders above `path`, with the permissions of those above `model`.
fn make_parents_like(path: &Path, model: &Path) -> io::Result<()> {
    let (Some(folder), Some(model)) = (path.parent(), model.parent()) else { return Ok(()) };
    if folder.is_dir() {
        return Ok(());
    }
    make_parents_like(folder, model)?;
    make_folder_like(folder, model)
}

/// `entries` has each folder before what it holds.
fn remove_empty_folders(output: &Path, entries: &[Entry]) {
    for folder in entries.iter().rev().filter(|entry| entry.is_folder()) {
        _ = fs::remove_dir(folder.within(output));
    }
}

/// Moves one file or folder back, unless something else has taken its path. Two folders are merged. Returns true if
/// nothing is left at `from`.
pub fn put_back(from: &Path, to: &Path) -> bool {
    let Ok(found) = fs::symlink_metadata(from) else { return true };
    match fs::symlink_metadata(to) {
        Err(_) => make_parents_like(to, from).and_then(|()| fs::rename(from, to)).is_ok(),
        Ok(there) if there.is_dir() && found.is_dir() => {
            let names: Vec<_> =
                fs::read_dir(from).into_iter().flatten().flatten().map(|it| it.file_name()).collect();
            for name in &names {
                put_back(&from.join(name), &to.join(name));
            }
            fs::remove_dir(from).is_ok()
        }
        Ok(_) => false,
    }
}

/// Moves entries back to their output, and returns those that had to stay aside.
pub fn put_entries_back(place: &Path, output: &Path, entries: Vec<Entry>) -> Vec<Entry> {
    let (folders, mut files): (Vec<_>, Vec<_>) = entries.into_iter().partition(Entry::is_folder);
    let all_files = files.clone();
    files.retain(|entry| !put_back(&entry.within(place), &entry.within(output)));
    // Empty folders were removed and not moved, so they are made again.
    for folder in folders.iter().map(|entry| entry.within(output)) {
        _ = make_folder_like(&folder, folder.parent().unwrap_or(&folder));
    }
    for entry in &all_files {
        prune(&entry.within(place));
    }
    files
}

/// Removes the folders above a path that has been moved or deleted, as far as they are empty and Highwater's own.
pub fn prune(path: &Path) {
    let Some(store) = store_of(path) else { return };
    for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(store)) {
        if fs::remove_dir(folder).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            break;
        }
    }
}

/// Sets aside a file or a folder that is in the way of a run's output, and returns its new path.
pub fn set_aside_file(records: &Records, run: RunId, path: &Path) -> io::Result<PathBuf> {
    let mut outcome = Err(ErrorKind::NotFound.into());
    for place in places(records, run, "earlier", path, path).take(2) {
        outcome = place.take(records, path, &place.path).map(|()| place.path);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
