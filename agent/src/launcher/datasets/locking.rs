//! Keeps a task that runs as root, and so ignores a file's mode, from changing a dataset. While such a task reads one,
//! its file has the attribute `immutable`.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

const IMMUTABLE: libc::c_int = 0x10;

/// An immutable file can neither gain nor lose a link, so it is unlocked for a moment. Only one thread does that at a
/// time.
static UNLOCKING: Mutex<()> = Mutex::new(());

/// Returns whether the file was immutable before.
fn set_immutable(file: &File, is_immutable: bool) -> io::Result<bool> {
    let mut flags: libc::c_int = 0;
    // SAFETY: the call writes one `int` through the pointer.
    if unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let wanted = if is_immutable { flags | IMMUTABLE } else { flags & !IMMUTABLE };
    if wanted != flags
        // SAFETY: the call reads one `int` through the pointer.
        && unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_SETFLAGS, &raw const wanted) } != 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(flags & IMMUTABLE != 0)
}

/// It takes a capability that containers often lack, and for tmpfs Linux 6.0.
pub fn can_lock_in(folder: &Path) -> bool {
    let path = folder.join("probe");
    let locks = |file: File| set_immutable(&file, true).and_then(|_| set_immutable(&file, false));
    let can_lock = File::create(&path).and_then(locks).is_ok();
    _ = fs::remove_file(path);
    can_lock
}

/// Gives a file a second name, and makes it read-only. With `must_lock`, it makes no link unless it can lock the file.
pub fn link(source: &Path, view: &Path, must_lock: bool) -> io::Result<()> {
    let _turn = UNLOCKING.lock().unwrap_or_else(PoisonError::into_inner);
    let file = File::open(source)?;
    let was_locked = set_immutable(&file, false).unwrap_or(false);
    let linked =
        file.set_permissions(Permissions::from_mode(0o444)).and_then(|()| fs::hard_link(source, view));
    if was_locked || (must_lock && linked.is_ok()) {
        set_immutable(&file, true).inspect_err(|_| _ = fs::remove_file(view))?;
    }
    linked
}

/// Removes the locked files in a folder. Each stays locked if another attempt still has a link to it.
pub fn unlink_locked(folder: &Path) {
    let _turn = UNLOCKING.lock().unwrap_or_else(PoisonError::into_inner);
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|found| found.is_file())) {
        let opened =
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(entry.path());
        let Some(file) = opened.ok().filter(|file| set_immutable(file, false).unwrap_or(false)) else {
            continue;
        };
        _ = fs::remove_file(entry.path());
        if file.metadata().is_ok_and(|found| found.nlink() > 1) {
            _ = set_immutable(&file, true);
        }
    }
}
