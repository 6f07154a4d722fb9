//! An attempt's own `TMPDIR`.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use uuid::Uuid;

/// Makes it inside the inherited `TMPDIR` or, failing that, `/tmp`. If neither will have it, the task
/// goes on with what it inherits.
pub fn create(inherited: Option<&OsStr>) -> Option<PathBuf> {
    // Short, because programs put sockets there, whose paths are limited to 108 bytes.
    let name = format!("highwater-{:012x}", Uuid::new_v4().as_u128() >> 80);
    let parents =
        inherited.map(Path::new).filter(|path| path.is_absolute()).into_iter().chain([Path::new("/tmp")]);
    parents.map(|parent| parent.join(&name)).find(|path| DirBuilder::new().mode(0o700).create(path).is_ok())
}

/// Also where the task has left folders that are read-only.
pub fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_ok() {
        return;
    }
    let mut folders = vec![folder.to_owned()];
    while let Some(next) = folders.pop() {
        if fs::symlink_metadata(&next).is_ok_and(|found| found.is_dir()) {
            let _ = fs::set_permissions(&next, Permissions::from_mode(0o700));
            folders.extend(fs::read_dir(next).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    let _ = fs::remove_dir_all(folder);
}
