//! The folder in which one fetch keeps files until they are whole and checked.
//!
//! It lies beside the runs' folders, so a rename takes a file from it to its place, and no task sees half a file.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use uuid::Uuid;

use crate::removal::remove_tree;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

/// A file of this size gets its room on the disk before its transfer starts.
const WORTH_RESERVING: u64 = 1 << 20;

/// Dropping it removes the folder, with all that is still in it.
pub struct Staging {
    path: PathBuf,
    user: Option<TaskUser>,
    names: AtomicU64,
}

fn all_folders(state: &StateDir) -> PathBuf {
    state.run_folders().join(".incoming")
}

impl Staging {
    pub fn new(state: &StateDir, user: Option<&TaskUser>) -> io::Result<Self> {
        let (parent, name) = (all_folders(state), Uuid::new_v4().to_string());
        if !parent.is_dir() {
            DirBuilder::new().recursive(true).mode(0o711).create(&parent)?;
            fs::set_permissions(&parent, Permissions::from_mode(0o711))?;
        }
        DirBuilder::new().mode(0o700).create(parent.join(&name))?;
        let staging = Self { path: parent.join(name), user: user.cloned(), names: AtomicU64::new(0) };
        if let Some(user) = user {
            lchown(&staging.path, Some(user.uid.into()), Some(user.gid.into()))?;
        }
        Ok(staging)
    }

    /// Lists the folders that an earlier agent left. Call it before the first fetch.
    pub fn abandoned(state: &StateDir) -> Vec<Self> {
        let entries = fs::read_dir(all_folders(state)).into_iter().flatten().flatten();
        let adopt = |entry: fs::DirEntry| {
            let user = TaskUser::owner_of(&entry.metadata().ok()?);
            Some(Self { path: entry.path(), user, names: AtomicU64::new(0) })
        };
        entries.filter_map(adopt).collect()
    }

    /// Returns a path in the folder that nothing else uses.
    pub fn new_path(&self) -> PathBuf {
        self.path.join(self.names.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Makes an empty file that is going to have this size. It fails at once if the disk has no room for that.
    pub fn create(&self, path: &Path, size: u64, is_executable: bool) -> io::Result<File> {
        let mode = if is_executable { 0o755 } else { 0o644 };
        acting_as(self.user.as_ref(), || {
            let file =
                File::options().read(true).write(true).create(true).truncate(true).mode(mode).open(path)?;
            if size >= WORTH_RESERVING {
                let length = size.try_into().map_err(|_| Errno::EFBIG)?;
                if let Err(errno @ (Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG)) =
                    fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length)
                {
                    // The call may have taken all the room that there was.
                    _ = fs::remove_file(path);
                    return Err(errno.into());
                }
            }
            Ok(file)
        })?
    }

    pub fn set_time(&self, file: &File, modified_ns: i64) -> io::Result<()> {
        acting_as(self.user.as_ref(), || set_time(file, modified_ns))?
    }
}

/// Sets a file's time of modification. It needs the rights of the file's owner.
pub fn set_time(file: &File, modified_ns: i64) -> io::Result<()> {
    let distance = Duration::from_nanos(modified_ns.unsigned_abs());
    file.set_modified(if modified_ns < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance })
}

impl Drop for Staging {
    /// The user can empty the folder, but only the agent can remove it.
    fn drop(&mut self) {
        if fs::remove_dir(&self.path).is_err() {
            _ = acting_as(self.user.as_ref(), || remove_tree(&self.path));
            _ = fs::remove_dir(&self.path);
        }
    }
}
