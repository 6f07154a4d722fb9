//! A node's folder in tmpfs, and the folders that attempts have in it and on the disk.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use highwater_common::units::Bytes;
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;

use super::locking;
use crate::datasets::Paths;
use crate::launcher::scratch::folder::TMPFS;
use crate::launcher::tmpdir;
use crate::removal::remove_tree;
use crate::task_user::{TaskUser, acting_as};

/// Both the folder in tmpfs and the one on the disk have a folder of this name, with a folder for each attempt.
pub const ATTEMPTS: &str = "attempts";
const SUFFIX: &str = "-datasets";
/// The name of a link from the folder in tmpfs back to the one on the disk.
const BACK_LINK: &str = "node";
/// Other users can reach a name inside a folder with this mode, but cannot list the folder.
const PASSABLE: u32 = 0o711;

#[derive(Debug)]
pub struct MemoryFolder {
    pub path: PathBuf,
    /// Whether a file in it can be locked against root.
    pub can_lock: bool,
    /// A shared lock on the folder shows other launchers that it is in use.
    handle: File,
}

fn is_own_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw())
}

impl MemoryFolder {
    /// Takes over the folder of an earlier launcher. After a reboot there is none, or another user's of its name.
    pub fn find(paths: &Paths) -> Option<Self> {
        let path = fs::read_link(paths.in_memory()).ok().filter(|path| is_own_folder(path))?;
        // A state directory that has been copied must not share the original's folder.
        let node = fs::canonicalize(path.join(BACK_LINK)).ok()?;
        (node == fs::canonicalize(&paths.on_disk).ok()?).then(|| Self::open(path).ok())?
    }

    /// Makes the folder under a name that no other user can foresee.
    pub fn create(paths: &Paths) -> io::Result<Self> {
        remove_abandoned();
        DirBuilder::new().recursive(true).mode(PASSABLE).create(paths.on_disk.join(ATTEMPTS))?;
        // The agent may have made it, for the copies that it gathers.
        fs::set_permissions(&paths.on_disk, std::os::unix::fs::PermissionsExt::from_mode(PASSABLE))?;
        let path = Path::new(TMPFS).join(tmpdir::new_name() + SUFFIX);
        DirBuilder::new().mode(PASSABLE).create(&path)?;
        symlink(&paths.on_disk, path.join(BACK_LINK))?;
        DirBuilder::new().mode(PASSABLE).create(path.join(ATTEMPTS))?;
        DirBuilder::new().mode(0o700).create(path.join(Paths::BLOCKS))?;
        _ = fs::remove_file(paths.in_memory());
        symlink(&path, paths.in_memory())?;
        Self::open(path)
    }

    fn open(path: PathBuf) -> io::Result<Self> {
        let handle = File::open(&path)?;
        handle.lock_shared()?;
        Ok(Self { can_lock: geteuid().is_root() && locking::can_lock_in(&path), path, handle })
    }

    /// It is not if somebody has removed it, as systemd may at a user's logout.
    pub fn is_in_place(&self) -> bool {
        let both = fs::symlink_metadata(&self.path).ok().zip(self.handle.metadata().ok());
        both.is_some_and(|(named, open)| named.ino() == open.ino())
    }

    /// Returns how much more the tmpfs would take, if `reserved` is promised in it already.
    pub fn room(&self, reserved: Bytes) -> Bytes {
        // A tmpfs without a limit has no blocks.
        let Some(tmpfs) = statvfs(&self.path).ok().filter(|tmpfs| tmpfs.blocks() > 0) else {
            return Bytes::MAX;
        };
        let bytes = |blocks: libc::fsblkcnt_t| Bytes(blocks.saturating_mul(tmpfs.fragment_size()));
        (bytes(tmpfs.blocks()) - reserved).min(bytes(tmpfs.blocks_available()))
    }
}

/// Removes the folders of this user's launchers that were killed, and whose state directories are gone.
fn remove_abandoned() {
    for path in fs::read_dir(TMPFS).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let is_ours = path.to_string_lossy().ends_with(SUFFIX) && is_own_folder(&path);
        let back = path.join(BACK_LINK);
        if is_ours
            && back.is_symlink()
            && back.try_exists().is_ok_and(|exists| !exists)
            && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            remove_all(&path);
        }
    }
}

/// Removes a node's folder in tmpfs, or the one on its disk.
pub fn remove_all(folder: &Path) {
    remove_all_attempts(folder);
    remove_tree(folder);
}

pub fn remove_all_attempts(folder: &Path) {
    for attempt in fs::read_dir(folder.join(ATTEMPTS)).into_iter().flatten().flatten() {
        remove_attempt(&attempt.path());
    }
}

/// Empties an attempt's folder with the rights of its owner, and removes it.
pub fn remove_attempt(folder: &Path) {
    let Ok(found) = fs::symlink_metadata(folder) else { return };
    if geteuid().is_root() {
        locking::unlink_locked(folder);
    }
    let (uid, gid) = (found.uid().into(), found.gid().into());
    let owner =
        TaskUser { name: found.uid().to_string(), home: PathBuf::new(), uid, gid, groups: Vec::new() };
    _ = acting_as(Some(&owner).filter(|owner| owner.uid != geteuid()), || remove_tree(folder));
    _ = fs::remove_dir(folder);
}
