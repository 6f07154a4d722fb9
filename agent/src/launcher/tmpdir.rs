//! An attempt's own `TMPDIR`.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use uuid::Uuid;

/// The nanoseconds of a folder's time of change for as long as nothing has been put in it.
const UNTOUCHED_NANOS: u32 = 123_456_789;
const MODE: u32 = 0o700;

pub fn new_name() -> String {
    // Short, because programs put sockets there, whose paths are limited to 108 bytes.
    format!("highwater-{:012x}", Uuid::new_v4().as_u128() >> 80)
}

fn parents(inherited: Option<&OsStr>) -> impl Iterator<Item = &Path> {
    inherited.map(Path::new).filter(|path| path.is_absolute()).into_iter().chain([Path::new("/tmp")])
}

/// Makes it inside the inherited `TMPDIR` or, failing that, `/tmp`. If neither will have it, the task
/// goes on with what it inherits.
pub fn create(inherited: Option<&OsStr>) -> Option<PathBuf> {
    let name = new_name();
    parents(inherited)
        .map(|parent| parent.join(&name))
        .find(|path| DirBuilder::new().mode(MODE).create(path).is_ok())
}

/// The launcher's own folders that their attempts never used. Renaming one is far cheaper than
/// removing it and making another, which counts in a flood of brief tasks.
#[derive(Debug, Default)]
pub struct Spares(Vec<PathBuf>);

impl Spares {
    /// As [`create`].
    pub fn take_or_create(&mut self, inherited: Option<&OsStr>) -> Option<PathBuf> {
        let parent = parents(inherited).next();
        if let Some(at) = self.0.iter().position(|spare| spare.parent() == parent) {
            return Some(self.0.swap_remove(at));
        }
        let folder = create(inherited)?;
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let stamp = SystemTime::UNIX_EPOCH + Duration::new(seconds, UNTOUCHED_NANOS);
        _ = File::open(&folder).and_then(|folder| folder.set_modified(stamp));
        Some(folder)
    }

    /// Keeps a folder that is as it was made, and gives its new name.
    pub fn keep(&mut self, folder: &Path) -> Option<PathBuf> {
        let facts = fs::symlink_metadata(folder).ok()?;
        let is_untouched =
            facts.mtime_nsec() == i64::from(UNTOUCHED_NANOS) && facts.mode() == libc::S_IFDIR | MODE;
        let spare = Some(folder.with_file_name(new_name()))
            .filter(|spare| is_untouched && fs::rename(folder, spare).is_ok())?;
        self.0.push(spare.clone());
        Some(spare)
    }

    pub fn clear(&mut self) {
        self.0.drain(..).for_each(|spare| remove(&spare));
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_was_never_used_serves_again_and_under_another_name() {
        let (parent, mut spares) = (tempfile::tempdir().unwrap(), Spares::default());
        let [unused, used] =
            [(); 2].map(|()| spares.take_or_create(Some(parent.path().as_os_str())).unwrap());
        fs::write(used.join("file"), "").unwrap();
        assert_eq!(spares.keep(&used), None);
        let kept = spares.keep(&unused);
        assert!(kept.is_some() && !unused.exists());
        assert_eq!(spares.take_or_create(Some(parent.path().as_os_str())), kept);
    }
}
