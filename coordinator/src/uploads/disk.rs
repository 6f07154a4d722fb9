//! The files behind the uploads, and the free space on their disk.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use highwater_common::content::Digest;
use highwater_common::units::Bytes;
use nix::sys::statvfs::statvfs;

use super::index::{Entry, Index, Name};

const FOLDER: &str = "uploads";
const PART_ENDING: &str = ".part";
/// The files of a batch have this ending until all of them are on disk.
pub const DRAFT_ENDING: &str = ".draft";
/// Uploads leave this much free, or half of a small disk. That is well above what the store needs to take new runs.
const MARGIN: Bytes = Bytes::gib(1);
/// Uploads leave this many inodes free.
const SPARE_INODES: u64 = 1000;

/// Returns the name of an owner's folder. An owner whose name is not fit for that gets its hash after a `=`, which no
/// other folder starts with.
pub fn folder_name(owner: &str) -> String {
    let is_fit = owner.len() <= 200
        && owner.starts_with(|first: char| first.is_ascii_alphanumeric())
        && owner.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
    if is_fit { owner.into() } else { format!("={}", Digest::of(owner.as_bytes())) }
}

/// What a disk has beyond the margin, or lacks of it.
#[derive(Clone, Copy)]
pub struct FreeSpace {
    pub free: Bytes,
    pub margin: Bytes,
    pub files: u64,
}

pub struct Disk {
    state_dir: PathBuf,
}

impl Disk {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.into() }
    }

    fn root(&self) -> PathBuf {
        self.state_dir.join(FOLDER)
    }

    pub fn folder(&self, owner: &str) -> PathBuf {
        self.root().join(owner)
    }

    pub fn path(&self, owner: &str, name: Name) -> PathBuf {
        self.folder(owner).join(format!("{}{}", name.digest, if name.is_whole { "" } else { PART_ENDING }))
    }

    pub fn size(&self, owner: &str, name: Name) -> Option<Bytes> {
        fs::metadata(self.path(owner, name)).ok().map(|found| Bytes(found.len()))
    }

    /// Makes the owner's folder if it is missing, and opens it.
    pub fn open_folder(&self, owner: &str) -> io::Result<File> {
        let folder = self.folder(owner);
        if !folder.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            File::open(self.root())?.sync_all()?;
            File::open(&self.state_dir)?.sync_all()?;
        }
        File::open(folder)
    }

    pub fn remove(&self, owner: &str, name: Name) -> io::Result<()> {
        match fs::remove_file(self.path(owner, name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Lists what an earlier coordinator has left, and removes the drafts of batches that it never acknowledged.
    pub fn scan(&self) -> io::Result<Index> {
        let mut index = Index::default();
        let owners = match fs::read_dir(self.root()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(index),
            owners => owners?,
        };
        for folder in owners {
            let folder = folder?;
            let owner = folder.file_name().to_string_lossy().into_owned();
            // If the uploads have a disk of their own, its `lost+found` is here.
            if !folder.path().is_dir() || owner == "lost+found" {
                continue;
            }
            for file in fs::read_dir(folder.path())? {
                let file = file?;
                let name = file.file_name().to_string_lossy().into_owned();
                let part_of = name.strip_suffix(PART_ENDING);
                if let Ok(digest) = part_of.unwrap_or(&name).parse() {
                    let found = file.metadata()?;
                    let (size, used_at) = (Bytes(found.len()), found.modified()?.into());
                    let name = Name { digest, is_whole: part_of.is_none() };
                    index.insert(&owner, name, Entry { size, used_at, awaits_run: false });
                } else if name.ends_with(DRAFT_ENDING) {
                    fs::remove_file(file.path())?;
                }
            }
        }
        Ok(index)
    }

    /// Returns `None` for a file system that reports no size, which is assumed to have room.
    pub fn free_space(&self) -> Option<FreeSpace> {
        let disk = statvfs(&self.root()).or_else(|_| statvfs(&self.state_dir)).ok()?;
        let [free, size] = [disk.blocks_available(), disk.blocks()]
            .map(|blocks| blocks.saturating_mul(disk.fragment_size()));
        // Some file systems make inodes as they need them, and report none.
        let files = match disk.files() {
            0 => u64::MAX,
            _ => disk.files_available().saturating_sub(SPARE_INODES),
        };
        (size > 0).then(|| FreeSpace { free: Bytes(free), margin: MARGIN.min(Bytes(size / 2)), files })
    }
}
