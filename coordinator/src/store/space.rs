//! Checks for free space on the store's disk. sled takes no more writes once one has failed, so no write is tried
//! without room.

use std::fs::File;
use std::path::{Path, PathBuf};

use highwater_common::units::Bytes;
use nix::sys::statvfs::statvfs;

use super::StoreError;

/// New work is refused when less than this is free, or less than a quarter of a small disk. The reserve is for work
/// under way.
const RESERVE: Bytes = Bytes::mib(64);
/// The least room that a write needs, since sled may fill one segment of its log and begin another.
const FLOOR: Bytes = Bytes::mib(1);
/// How many times its length a value may take, since sled rewrites the page around it as that page grows and
/// splits.
const AMPLIFICATION: u64 = 4;
/// Other programs can fill the reserve, so this much is held in a file. The file is deleted when nothing else is
/// free.
const SPARE: Bytes = Bytes::mib(4);
const SPARE_FILE: &str = "store.spare";

pub struct Space(PathBuf);

impl Space {
    pub fn of(directory: &Path) -> Self {
        Self(directory.into())
    }

    /// Checks the room for a submission, a retry or an import of `length` bytes.
    pub fn for_new_work(&self, length: usize) -> Result<(), StoreError> {
        self.require(|size| RESERVE.0.min(size / 4) + cost(length))
    }

    /// Checks the room for starting tasks. The spare file, or as much free space, must be left for the results of
    /// running tasks.
    pub fn for_starts(&self) -> Result<(), StoreError> {
        let without_spare = self.require(|_| SPARE.0 + 2 * FLOOR.0);
        without_spare.or_else(|error| match self.0.join(SPARE_FILE).exists() {
            true => self.require(|_| 2 * FLOOR.0),
            false => Err(error),
        })
    }

    /// Checks the room for any other write. This may use up the spare file.
    pub fn for_write(&self, length: usize) -> Result<(), StoreError> {
        self.require_using_spare(cost(length))
    }

    /// Checks the room for copying a store of `size` bytes and opening the copy. This may use up the spare file.
    pub fn for_copy(&self, size: u64) -> Result<(), StoreError> {
        self.require_using_spare(size + size / 16 + FLOOR.0)
    }

    fn require_using_spare(&self, needed: u64) -> Result<(), StoreError> {
        self.require(|_| needed).or_else(|_| {
            _ = std::fs::remove_file(self.0.join(SPARE_FILE));
            self.require(|_| needed)
        })
    }

    /// Creates the spare file, if it is missing and there is room for it.
    pub fn hold_spare(&self) {
        let path = self.0.join(SPARE_FILE);
        if !path.exists()
            && self.require(|size| RESERVE.0.min(size / 4) + FLOOR.0 + SPARE.0).is_ok()
            && let Ok(file) = File::create(path)
        {
            _ = nix::fcntl::posix_fallocate(&file, 0, SPARE.0.cast_signed());
        }
    }

    /// `needed` gets the size of the disk, and returns the bytes that must be free. A file system that reports no
    /// size is assumed to have room.
    fn require(&self, needed: impl FnOnce(u64) -> u64) -> Result<(), StoreError> {
        let Some(disk) = statvfs(&self.0).ok().filter(|disk| disk.blocks() > 0) else { return Ok(()) };
        let [free, size] = [disk.blocks_available(), disk.blocks()]
            .map(|blocks| blocks.saturating_mul(disk.fragment_size()));
        match needed(size) {
            needed if needed > free => Err(StoreError::Full { free: Bytes(free), needed: Bytes(needed) }),
            _ => Ok(()),
        }
    }
}

fn cost(length: usize) -> u64 {
    FLOOR.0 + AMPLIFICATION * length as u64
}
