//! Reaches paths beneath a folder without following any link.
//!
//! A task may replace any name with a link at any moment. So each name is opened relative to the open folder above
//! it, and no path of several names is ever passed to the kernel.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use highwater_common::link::is_plain_path;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

const FOLDER: OFlag = OFlag::O_PATH.union(OFlag::O_DIRECTORY);

pub struct Beneath {
    root: File,
    /// The folder that was used last, with its path. Neighbouring files then cost one call each.
    last: Option<(String, File)>,
}

fn open(parent: impl AsFd, name: &Path, flags: OFlag) -> io::Result<File> {
    let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat(parent, name, flags, Mode::from_bits_truncate(0o644))?.into())
}

fn make_folder(parent: &File, name: &str) -> io::Result<File> {
    match mkdirat(parent, name, Mode::from_bits_truncate(0o755)) {
        Ok(()) | Err(Errno::EEXIST) => open(parent, name.as_ref(), FOLDER),
        Err(errno) => Err(errno.into()),
    }
}

/// Returns true if the error means that nothing is at a path, or that the path leads through a link.
pub fn is_missing(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}

impl Beneath {
    pub fn new(root: &Path) -> io::Result<Self> {
        Ok(Self { root: open(AT_FDCWD, root, FOLDER)?, last: None })
    }

    /// Opens the folder that holds `path`, and returns it with the path's last name.
    fn parent<'a>(&mut self, path: &'a str, makes_folders: bool) -> io::Result<(&File, &'a str)> {
        if !is_plain_path(path) {
            let cause = "the path does not stay inside the run's folder";
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        }
        let Some((above, name)) = path.rsplit_once('/') else { return Ok((&self.root, path)) };
        let last = match self.last.take().filter(|(last, _)| last == above) {
            Some(last) => last,
            None => (above.into(), self.descend(above, makes_folders)?),
        };
        Ok((&self.last.insert(last).1, name))
    }

    fn descend(&self, path: &str, makes_folders: bool) -> io::Result<File> {
        let mut folder = None;
        for name in path.split('/') {
            let above = folder.as_ref().unwrap_or(&self.root);
            folder = Some(match open(above, name.as_ref(), FOLDER) {
                Err(error) if makes_folders && error.kind() == ErrorKind::NotFound => {
                    make_folder(above, name)?
                }
                opened => opened?,
            });
        }
        folder.ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// Call it after a folder has been moved or removed by other means.
    pub fn forget_folders(&mut self) {
        self.last = None;
    }

    /// Returns the facts of whatever is at the path, even a link.
    pub fn look(&mut self, path: &str) -> io::Result<Option<Metadata>> {
        let opened =
            self.parent(path, false).and_then(|(parent, name)| open(parent, name.as_ref(), OFlag::O_PATH));
        match opened {
            Err(error) if is_missing(&error) => Ok(None),
            opened => opened?.metadata().map(Some),
        }
    }

    /// Opens a regular file for reading. Anything else counts as missing.
    pub fn open_file(&mut self, path: &str) -> io::Result<(File, Metadata)> {
        let (parent, name) = self.parent(path, false)?;
        // Without `O_NONBLOCK`, opening a FIFO would wait for a writer.
        let file = open(parent, name.as_ref(), OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
        let found = file.metadata()?;
        if found.is_file() { Ok((file, found)) } else { Err(Errno::ENOENT.into()) }
    }

    pub fn is_link_to(&mut self, path: &str, target: &str) -> bool {
        self.parent(path, false)
            .is_ok_and(|(parent, name)| readlinkat(parent, name).is_ok_and(|it| it == target))
    }

    pub fn make_folder(&mut self, path: &str) -> io::Result<()> {
        let (parent, name) = self.parent(path, true)?;
        make_folder(parent, name).map(drop)
    }

    pub fn make_link(&mut self, path: &str, target: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path, true)?;
        Ok(symlinkat(target, parent, name)?)
    }

    /// Makes an empty file, where nothing is yet.
    pub fn make_file(&mut self, path: &str) -> io::Result<File> {
        let (parent, name) = self.parent(path, true)?;
        open(parent, name.as_ref(), OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL)
    }

    /// Renames a file to `path`, and replaces any file that is there.
    pub fn move_in(&mut self, from: &Path, path: &str) -> io::Result<()> {
        let (parent, name) = self.parent(path, true)?;
        Ok(renameat(AT_FDCWD, from, parent, name)?)
    }

    pub fn remove_file(&mut self, path: &str) -> io::Result<()> {
        let (parent, name) = self.parent(path, false)?;
        Ok(unlinkat(parent, name, UnlinkatFlags::NoRemoveDir)?)
    }

    /// Returns true if the path was an empty folder, and has been removed.
    pub fn remove_empty_folder(&mut self, path: &str) -> bool {
        // The folder that is remembered afterwards is the parent, which is still there.
        self.parent(path, false)
            .is_ok_and(|(parent, name)| unlinkat(parent, name, UnlinkatFlags::RemoveDir).is_ok())
    }
}
