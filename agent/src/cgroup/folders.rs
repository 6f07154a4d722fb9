//! Lists and removes the folders of a cgroup hierarchy.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub fn children(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// Returns true if the folder is gone. The kernel refuses to remove one that has a process or a child.
pub fn remove_if_empty(path: &Path) -> bool {
    fs::remove_dir(path).map_or_else(|error| error.kind() == ErrorKind::NotFound, |()| true)
}

/// Returns true if the folder is gone, with all those beneath it.
pub fn remove_all(path: &Path) -> bool {
    // Most folders have no children, and are not listed.
    remove_if_empty(path) || {
        children(path).for_each(|child| _ = remove_all(&child));
        remove_if_empty(path)
    }
}
