//! An attempt's own `TMPDIR`.
//!
//! It is a new folder inside the `TMPDIR` that the task inherits. Programs put sockets there, whose paths are limited
//! to 108 bytes, so the task must not get a longer path than it inherited. It therefore reaches the folder by a short
//! way: `/tmp/hw-XXXXXX/t`, where `hw-XXXXXX` is a link. `t` is a real folder, so `find "$TMPDIR"` looks inside it.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use uuid::Uuid;

use crate::blocking::bounded;
use crate::removal::remove_tree;

/// A new folder's time of modification is given these nanoseconds. They remain until something is put in the folder.
const UNTOUCHED_NANOS: u32 = 123_456_789;
const MODE: u32 = 0o700;
const SHORT_PARENT: &str = "/tmp";
const PREFIX: &str = "hw-";
const INNER: &str = "t";
/// The length of a path that goes through a link. An inherited path that is shorter gets none.
const LINKED_LENGTH: usize = "/tmp/hw-XXXXXX/t".len();
/// How many names are tried, since short ones can be taken.
const TRIES: usize = 8;

/// Returns one of 2^30 random names.
pub fn new_name() -> String {
    const LETTERS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let random = Uuid::new_v4().into_bytes();
    let letters = random[..6].iter().map(|byte| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]));
    PREFIX.chars().chain(letters).collect()
}

/// Calls `make` to create an entry in `parent`, under a name that is not taken.
fn make_in(parent: &Path, make: impl Fn(&Path) -> io::Result<()>) -> Option<PathBuf> {
    for path in std::iter::repeat_with(|| parent.join(new_name())).take(TRIES) {
        match make(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return made.ok().map(|()| path),
        }
    }
    None
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(MODE).create(folder)
}

fn parents(inherited: Option<&OsStr>) -> impl Iterator<Item = &Path> {
    inherited.map(Path::new).filter(|path| path.is_absolute()).into_iter().chain([Path::new(SHORT_PARENT)])
}

/// Makes a temporary folder inside the inherited `TMPDIR` or, failing that, in `/tmp`. If both fail, the task keeps
/// the `TMPDIR` that it inherits.
pub fn create(inherited: Option<&OsStr>) -> Option<PathBuf> {
    parents(inherited).find_map(|parent| {
        let folder = make_in(parent, make_private)?;
        let is_long = parent.as_os_str().len() >= LINKED_LENGTH;
        is_long.then(|| short_way_into(&folder)).flatten().or(Some(folder))
    })
}

fn short_way_into(folder: &Path) -> Option<PathBuf> {
    // A container is shown the folder under its path without links.
    let target = fs::canonicalize(folder).ok()?;
    let link = make_in(Path::new(SHORT_PARENT), |link| symlink(&target, link))?;
    let inner = link.join(INNER);
    if make_private(&inner).is_err() {
        _ = fs::remove_file(&link);
        return None;
    }
    Some(inner)
}

/// If [`create`] made a link for this `TMPDIR`, returns the link and the folder that it leads to.
fn link_of(folder: &Path) -> Option<(&Path, PathBuf)> {
    let is_ours = |path: &Path| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(PREFIX));
    let link = folder.parent().filter(|link| link.parent() == Some(Path::new(SHORT_PARENT)))?;
    if !folder.ends_with(INNER) || !is_ours(link) {
        return None;
    }
    let target = fs::read_link(link).ok()?;
    is_ours(&target).then_some((link, target))
}

/// Temporary folders that their attempts never used. Renaming one is far cheaper than removing it and making another,
/// which matters in a flood of brief tasks.
#[derive(Debug, Default)]
pub struct Spares(Mutex<Vec<PathBuf>>);

impl Spares {
    /// The lock is never held during a call on a user's file system.
    fn list(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a spare in the right place, or else works like [`create`].
    pub fn take_or_create(&self, inherited: Option<&OsStr>) -> Option<PathBuf> {
        let parent = parents(inherited).next();
        let lies_in_parent = |spare: &PathBuf| match link_of(spare) {
            Some((_, target)) => target.parent() == parent,
            None => spare.parent() == parent,
        };
        let mut spares = self.list();
        if let Some(at) = spares.iter().position(lies_in_parent) {
            return Some(spares.swap_remove(at));
        }
        drop(spares);
        let folder = create(inherited)?;
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let stamp = SystemTime::UNIX_EPOCH + Duration::new(seconds, UNTOUCHED_NANOS);
        _ = File::open(&folder).and_then(|folder| folder.set_modified(stamp));
        Some(folder)
    }

    /// Keeps a folder as a spare if it is untouched, and returns its new path.
    pub fn keep(&self, folder: &Path) -> Option<PathBuf> {
        let facts = fs::symlink_metadata(folder).ok()?;
        let is_untouched =
            facts.mtime_nsec() == i64::from(UNTOUCHED_NANOS) && facts.mode() == libc::S_IFDIR | MODE;
        if !is_untouched {
            return None;
        }
        let link = link_of(folder).map(|(link, _)| link);
        let named = link.unwrap_or(folder);
        let rename = |to: &Path| Ok(renameat2(AT_FDCWD, named, AT_FDCWD, to, RenameFlags::RENAME_NOREPLACE)?);
        let renamed = make_in(named.parent()?, rename)?;
        let spare = if link.is_some() { renamed.join(INNER) } else { renamed };
        self.list().push(spare.clone());
        Some(spare)
    }

    pub fn clear(&self) {
        let spares = std::mem::take(&mut *self.list());
        if !spares.is_empty() {
            bounded::call(bounded::TIMEOUT, move || {
                for spare in &spares {
                    remove(spare);
                }
            });
        }
    }
}

pub fn remove_if_empty(folder: &Path) -> io::Result<()> {
    fs::remove_dir(folder)?;
    link_of(folder)
        .map_or(Ok(()), |(link, target)| fs::remove_dir(target).and_then(|()| fs::remove_file(link)))
}

/// Removes a folder with its contents, even if the task has left read-only folders in it.
pub fn remove(folder: &Path) {
    if let Some((link, target)) = link_of(folder) {
        remove(&target);
        _ = fs::remove_file(link);
        return;
    }
    remove_tree(folder);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_was_never_used_serves_again_and_under_another_name() {
        let (parent, spares) = (tempfile::tempdir().unwrap(), Spares::default());
        let [unused, used] =
            [(); 2].map(|()| spares.take_or_create(Some(parent.path().as_os_str())).unwrap());
        fs::write(used.join("file"), "").unwrap();
        assert_eq!(spares.keep(&used), None);
        let kept = spares.keep(&unused);
        assert!(kept.is_some() && !unused.exists());
        assert_eq!(spares.take_or_create(Some(parent.path().as_os_str())), kept);
        [used, kept.unwrap()].iter().for_each(|folder| remove(folder));
    }

    #[test]
    fn a_folder_in_a_long_path_has_a_short_way_to_it_and_leaves_nothing_behind() {
        let top = tempfile::tempdir().unwrap();
        let parent = top.path().canonicalize().unwrap().join("long".repeat(20));
        fs::create_dir(&parent).unwrap();
        let [empty, used] = [(); 2].map(|()| create(Some(parent.as_os_str())).unwrap());
        assert_eq!(used.as_os_str().len(), LINKED_LENGTH);
        assert!(used.canonicalize().unwrap().starts_with(&parent) && !used.is_symlink());
        fs::write(used.join("file"), "").unwrap();
        assert!(remove_if_empty(&used).is_err() && remove_if_empty(&empty).is_ok());
        remove(&used);
        assert_eq!(fs::read_dir(&parent).unwrap().count(), 0);
        assert!(!empty.parent().unwrap().is_symlink() && !used.parent().unwrap().is_symlink());
    }
}
