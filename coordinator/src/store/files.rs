//! Measures, checksums, copies and syncs the store's folder as plain files.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

/// Lists the files at any depth, sorted by path.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => files.extend(list(&path)?),
            path => files.push(path),
        }
    }
    files.sort();
    Ok(files)
}

pub fn size(folder: &Path) -> io::Result<u64> {
    list(folder)?.iter().map(|file| Ok(file.metadata()?.len())).sum()
}

pub fn checksum(folder: &Path) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for path in list(folder)? {
        hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        let mut file = BufReader::with_capacity(128 << 10, File::open(path)?);
        while let length @ 1.. = file.fill_buf()?.len() {
            hasher.update(file.buffer());
            file.consume(length);
        }
    }
    Ok(hasher.finalize())
}

pub fn copy(folder: &Path, to: &Path) -> io::Result<()> {
    list(folder)?.iter().try_for_each(|file| {
        let target = to.join(file.strip_prefix(folder).map_err(io::Error::other)?);
        fs::create_dir_all(target.parent().unwrap_or(to))?;
        fs::copy(file, target).map(drop)
    })
}

/// Waits until the folder's list of names is on disk.
pub fn sync_names(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// A folder that is removed when this is dropped. Creating it first removes any folder that a crash left at the
/// path.
pub struct TemporaryFolder(pub PathBuf);

impl TemporaryFolder {
    pub fn new(path: PathBuf) -> io::Result<Self> {
        _ = fs::remove_dir_all(&path);
        fs::create_dir(&path).map(|()| Self(path))
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}
