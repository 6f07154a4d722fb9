//! Room on the store's disk. sled takes no more writes once one has failed, so none is tried without room.

use std::fs::File;
use std::path::{Path, PathBuf};

use highwater_common::units::Bytes;
use nix::sys::statvfs::statvfs;

use super::StoreError;

/// New work is refused below this, or below a quarter of a small disk. The rest is for work under way.
const RESERVE: Bytes = Bytes::mib(64);
/// Any write may make sled fill up one segment of its log and begin another.
const FLOOR: Bytes = Bytes::mib(1);
/// sled writes a value, and then the page around it as that grows and splits.
const AMPLIFICATION: u64 = 4;
/// Others can fill the reserve too. This much is held in a file, and given up when nothing else is left.
const SPARE: Bytes = Bytes::mib(4);
const SPARE_FILE: &str = "store.spare";

pub struct Space(PathBuf);

impl Space {
    pub fn of(directory: &Path) -> Self {
        Self(directory.into())
    }

    /// For a submission, a retry or an import of this length.
    pub fn for_new_work(&self, length: usize) -> Result<(), StoreError> {
        self.require(|size| RESERVE.0.min(size / 4) + cost(length))
    }

    /// For starting tasks. The spare room, or as much again, must be left for the results of those under way.
    pub fn for_starts(&self) -> Result<(), StoreError> {
        let without_spare = self.require(|_| SPARE.0 + 2 * FLOOR.0);
        without_spare.or_else(|error| match self.0.join(SPARE_FILE).exists() {
            true => self.require(|_| 2 * FLOOR.0),
            false => Err(error),
        })
    }

    /// For any other write.
    pub fn for_write(&self, length: usize) -> Result<(), StoreError> {
        self.at_any_price(cost(length))
    }

    /// For a copy of a store of this size, which is then opened.
    pub fn for_copy(&self, size: u64) -> Result<(), StoreError> {
        self.at_any_price(size + size / 16 + FLOOR.0)
    }

    fn at_any_price(&self, needed: u64) -> Result<(), StoreError> {
        self.require(|_| needed).or_else(|_| {
            _ = std::fs::remove_file(self.0.join(SPARE_FILE));
            self.require(|_| needed)
        })
    }

    /// Takes the spare room, if it is not held and can be afforded.
    pub fn hold_spare(&self) {
        let path = self.0.join(SPARE_FILE);
        if !path.exists() && self.require(|size| RESERVE.0.min(size / 4) + FLOOR.0 + SPARE.0).is_ok() {
            _ = File::create(path).map(|file| nix::fcntl::posix_fallocate(&file, 0, SPARE.0.cast_signed()));
        }
    }

    /// `needed` is given the size of the disk. A file system that gives no figures is taken to have room.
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
