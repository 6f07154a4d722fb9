//! A file that waits to be copied into the cache.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::content::Digest;

use crate::content::beneath::Beneath;
use crate::files::FileStamp;
use crate::task_user::{TaskUser, acting_as};

/// The path of a run's folder, and the user whose rights it is read with.
type RunFolder = (PathBuf, Option<TaskUser>);

pub struct Keepsake {
    /// With `None`, it is worked out from the copy.
    pub digest: Option<Digest>,
    /// A file that no longer has this size and time is not kept.
    pub stamp: FileStamp,
    /// An open file can be copied even after a task has moved or removed it. But only a few can wait that way.
    pub open: Option<File>,
    /// A run's folder with its user, and the file's path in that.
    pub place: Option<(Arc<RunFolder>, String)>,
}

/// Makes `to` share the blocks of `from` until either is written to, if the file system can do that.
pub fn reflink(from: &File, to: &File) -> bool {
    // SAFETY: the call takes two open descriptors, and touches no memory of this process.
    unsafe { libc::ioctl(to.as_raw_fd(), libc::FICLONE, from.as_raw_fd()) == 0 }
}

impl Keepsake {
    pub fn copy_into(self, mut copy: &File) -> io::Result<()> {
        let mut file = match (self.open, self.place) {
            (Some(file), _) => file,
            (None, Some((folder, path))) => {
                acting_as(folder.1.as_ref(), || Beneath::new(&folder.0)?.open_file(&path))??.0
            }
            (None, None) => return Err(io::ErrorKind::NotFound.into()),
        };
        let check = |file: &File| {
            // A file system may round a time down.
            let FileStamp { size, modified_ns } = FileStamp::of(&file.metadata()?);
            let is_unchanged = size == self.stamp.size && modified_ns <= self.stamp.modified_ns;
            is_unchanged.then_some(()).ok_or_else(|| io::Error::other("a task has changed it"))
        };
        check(&file)?;
        if !reflink(&file, copy) {
            file.rewind()?;
            io::copy(&mut (&file).take(self.stamp.size), &mut copy)?;
        }
        check(&file)
    }
}
