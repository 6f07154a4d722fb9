//! Keeps long-lived files on users' file systems out of the children that the launcher spawns.
//!
//! A child normally gets a copy of every descriptor, and closes the copies in `execve`. Each close flushes the file,
//! which waits for the file system's server. One open file on a hung mount would so block the start of every task.
//! Such files are therefore moved to high numbers, and a child copies only the low ones. This needs `close_range`,
//! which Linux has from 5.9.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;

use nix::fcntl::{FcntlArg, fcntl};

/// This leaves the low numbers enough for the pipes, logs and cgroups of about 1,000 attempts.
const PREFERRED_START: RawFd = 4096;

static HIGH_START: OnceLock<RawFd> = OnceLock::new();

/// Turns [`move_high`] on, and returns true, if the kernel has `close_range`. `limit` is the limit on open files.
///
/// Call it while the process has one thread: with more, the kernel takes milliseconds to enlarge the table.
pub fn reserve_high_numbers(limit: u64) -> bool {
    // SAFETY: no descriptor can have this number.
    if !unsafe { close_range(u32::MAX, u32::MAX, 0) } {
        return false;
    }
    let start = RawFd::try_from(limit / 2).unwrap_or(RawFd::MAX).min(PREFERRED_START);
    if duplicate_from(io::stdin().as_fd(), start).is_ok() {
        _ = HIGH_START.set(start);
    }
    true
}

/// Gives the file a number that children do not copy, where that is possible. A lock on the file is kept.
pub fn move_high(file: File) -> File {
    let copy = HIGH_START.get().and_then(|start| duplicate_from(file.as_fd(), *start).ok());
    copy.map_or(file, File::from)
}

/// Copies a descriptor to the first free number from `lowest` on.
pub fn duplicate_from(file: BorrowedFd, lowest: RawFd) -> nix::Result<OwnedFd> {
    let copy = fcntl(file, FcntlArg::F_DUPFD_CLOEXEC(lowest))?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Returns true on success. It does not allocate, so a child can call it between `clone` and `execve`.
///
/// # Safety
/// Nothing in the calling process may use a descriptor of the range afterwards.
pub unsafe fn close_range(first: u32, last: u32, flags: u32) -> bool {
    // SAFETY: the call takes only numbers, and the caller answers for the descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) == 0 }
}
