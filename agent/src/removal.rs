//! Removes a folder that a task has worked in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Removes as much of a folder as this thread's user can, including folders that the task made read-only. Symbolic
/// links are removed, and not followed.
pub fn remove_tree(folder: &Path) {
    if fs::remove_dir_all(folder).is_ok() {
        return;
    }
    let mut folders = vec![folder.to_owned()];
    while let Some(next) = folders.pop() {
        if fs::symlink_metadata(&next).is_ok_and(|found| found.is_dir()) {
            _ = fs::set_permissions(&next, Permissions::from_mode(0o700));
            folders.extend(fs::read_dir(next).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    _ = fs::remove_dir_all(folder);
}
