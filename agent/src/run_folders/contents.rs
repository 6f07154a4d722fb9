//! Lists and reads the regular files beneath a run's folder.
//!
//! A task may replace any name with a link at any moment. So each name is opened relative to the open folder above
//! it, with `O_NOFOLLOW`, and no path of several names is ever passed to the kernel.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use highwater_common::link::{Entry, LOG_CHUNK_BYTES, Omission, Page, ServedFile, is_plain_path};
use highwater_common::units::Bytes;
use nix::dir::Dir;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::Mode;

use crate::files::is_own_folder;

/// A listing holds one open file for each level.
const MOST_LEVELS: usize = 128;
/// A page ends once its paths are this long together.
const PATH_BYTES_PER_PAGE: usize = 1 << 20;

fn open(parent: impl AsFd, name: &OsStr, flags: OFlag) -> io::Result<File> {
    Ok(openat(parent, name, flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?.into())
}

/// Opens the folder at `path` beneath the root. The empty path gives the root.
fn descend(root: &Path, path: &Path) -> io::Result<File> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY;
    let mut folder = open(AT_FDCWD, root.as_os_str(), flags)?;
    for name in path {
        folder = open(&folder, name, flags)?;
    }
    Ok(folder)
}

/// Opens the folder that holds `path`, and returns it with the path's last name.
fn open_parent<'a>(root: &Path, path: &'a str) -> io::Result<(File, &'a OsStr)> {
    if !is_plain_path(path) {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            "the path does not stay inside the run's folder",
        ));
    }
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    Ok((descend(root, Path::new(parent))?, OsStr::new(name)))
}

fn facts(found: &Metadata) -> io::Result<ServedFile> {
    Ok(ServedFile {
        size_bytes: Bytes(found.len()),
        modified_at: found.modified()?.into(),
        executable: found.mode() & 0o100 != 0,
        // The time of the last change is used because, unlike the time of modification, a task cannot set it back.
        version: format!("{:x}-{:x}-{:x}.{:x}", found.ino(), found.len(), found.ctime(), found.ctime_nsec()),
    })
}

/// Reads up to one chunk of a file, provided that the file still has this version.
pub fn read(root: &Path, path: &str, version: &str, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let (parent, name) = open_parent(root, path)?;
    // Without `O_NONBLOCK`, opening a FIFO would wait for a writer.
    let file = open(&parent, name, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other(Omission::Special.to_string()));
    }
    let length = length.min(found.len().saturating_sub(offset));
    let mut bytes = vec![0; usize::try_from(length).unwrap_or(usize::MAX).min(LOG_CHUNK_BYTES)];
    file.read_exact_at(&mut bytes, offset)?;
    // This check follows the read, so that it also catches a write that was made during the read.
    if facts(&file.metadata()?)?.version != version {
        return Err(io::Error::other("the file has changed"));
    }
    Ok(bytes)
}

/// Lists what is at or beneath `under` and sorts after `after`. Highwater's own folders are left out, unless `under`
/// names them.
pub fn list(root: &Path, under: &str, after: Option<&str>, limit: usize) -> io::Result<Page<Entry>> {
    let page = Page { items: Vec::new(), has_more: false };
    let mut walk = Walk { under, after: Path::new(after.unwrap_or_default()), limit, path_bytes: 0, page };
    if under.is_empty() {
        walk.visit_folder(&descend(root, Path::new(""))?, "")?;
        return Ok(walk.page);
    }
    match open_parent(root, under) {
        Ok((parent, name)) => walk.visit(&parent, name, under.into())?,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
        Err(error) => return Err(error),
    }
    Ok(walk.page)
}

struct Walk<'a> {
    under: &'a str,
    after: &'a Path,
    limit: usize,
    path_bytes: usize,
    page: Page<Entry>,
}

impl Walk<'_> {
    fn visit_folder(&mut self, folder: &File, path: &str) -> io::Result<()> {
        let mut names: Vec<OsString> = Vec::new();
        for entry in Dir::openat(folder, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).into());
        }
        names.retain(|name| name != "." && name != "..");
        names.sort_unstable_by(|left, right| left.to_string_lossy().cmp(&right.to_string_lossy()));
        for name in names {
            let child = Path::new(path).join(&name);
            let child = child.to_string_lossy();
            let is_on_earlier_page = Path::new(&*child) < self.after && !self.after.starts_with(&*child);
            if self.page.has_more {
                break;
            } else if !is_on_earlier_page {
                self.visit(folder, &name, child.into_owned())?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, parent: &File, name: &OsStr, path: String) -> io::Result<()> {
        match self.examine(parent, name, &path) {
            Ok(None) => {}
            Ok(Some(file)) => self.add(Entry { path, file }),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.add(Entry { path, file: Err(Omission::Unreadable) });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Says what to list for a name. A folder is not listed itself, but is walked.
    fn examine(
        &mut self,
        parent: &File,
        name: &OsStr,
        path: &str,
    ) -> io::Result<Option<Result<ServedFile, Omission>>> {
        let opened = open(parent, name, OFlag::O_PATH)?;
        let found = opened.metadata()?;
        let omission = if found.is_symlink() {
            Omission::Link
        } else if !found.is_file() && !found.is_dir() {
            Omission::Special
        } else if name.to_str().is_none() {
            Omission::NotUtf8
        } else if found.is_file() {
            return Ok(Some(Ok(facts(&found)?)));
        } else if path.split('/').count() > MOST_LEVELS {
            Omission::TooDeep
        } else {
            if !is_own_folder(name) || path == self.under {
                self.visit_folder(&opened, path)?;
            }
            return Ok(None);
        };
        Ok(Some(Err(omission)))
    }

    fn add(&mut self, entry: Entry) {
        if Path::new(&entry.path) <= self.after {
            return;
        }
        if self.page.items.len() >= self.limit || self.path_bytes >= PATH_BYTES_PER_PAGE {
            self.page.has_more = true;
        } else {
            self.path_bytes += entry.path.len();
            self.page.items.push(entry);
        }
    }
}
