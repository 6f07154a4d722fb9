//! The files in which a node keeps datasets.
//!
//! Its blocks of one dataset lie at their offsets in one sparse file in tmpfs. If it has them all, that file is the
//! dataset, and a task can read it as it is. A second file has the dataset's size and the checksum of each block that
//! has arrived.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use highwater_common::datasets::{BLOCK_BYTES, BlockSet, block_count, block_length, block_offset};
use highwater_common::units::Bytes;
use highwater_peers::datasets::{BlockFile, Checksum};
use uuid::Uuid;

use crate::state_dir::StateDir;

const SIZE_BYTES: usize = size_of::<u64>();
/// Only the agent's user can enter the folders of these files. A task reads one through a link in a folder of its own.
const WRITABLE: u32 = 0o644;

/// Where a node's datasets are.
#[derive(Clone, Debug)]
pub struct Paths {
    /// A folder in the state directory.
    pub on_disk: PathBuf,
}

impl Paths {
    pub const BLOCKS: &str = "blocks";

    pub fn of(state: &StateDir) -> Self {
        Self { on_disk: state.path().join("datasets") }
    }

    /// Returns a link that leads to the node's folder in tmpfs.
    pub fn in_memory(&self) -> PathBuf {
        self.on_disk.join("memory")
    }

    pub fn all_blocks(&self) -> PathBuf {
        self.in_memory().join(Self::BLOCKS)
    }

    pub fn blocks(&self, dataset: Uuid) -> PathBuf {
        self.all_blocks().join(dataset.to_string())
    }

    pub fn all_gathered(&self) -> PathBuf {
        self.on_disk.join("gathered")
    }

    /// A file has this name only once it is whole and checked.
    pub fn gathered(&self, dataset: Uuid) -> PathBuf {
        self.all_gathered().join(dataset.to_string())
    }

    /// Lists the datasets in one of the folders.
    pub fn list(folder: &Path) -> impl Iterator<Item = Uuid> + use<> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }
}

/// A node's blocks of one dataset.
pub struct Blocks {
    pub dataset: Uuid,
    pub size: Bytes,
    pub data: File,
    checksums: File,
}

fn checksums_beside(data: &Path) -> PathBuf {
    data.with_extension("checksums")
}

fn position_of_checksum(block: u32) -> u64 {
    (SIZE_BYTES + block as usize * Checksum::BYTES) as u64
}

impl Blocks {
    /// Makes the files anew, with no block in them.
    pub fn create(paths: &Paths, dataset: Uuid, size: Bytes) -> io::Result<Self> {
        Self::remove(paths, dataset);
        let create =
            |path: &Path| File::options().read(true).write(true).create_new(true).mode(WRITABLE).open(path);
        let path = paths.blocks(dataset);
        let (data, checksums) = (create(&path)?, create(&checksums_beside(&path))?);
        data.set_len(size.0)?;
        checksums.write_all_at(&size.0.to_le_bytes(), 0)?;
        checksums.set_len(position_of_checksum(block_count(size)))?;
        Ok(Self { dataset, size, data, checksums })
    }

    pub fn open(paths: &Paths, dataset: Uuid) -> io::Result<Self> {
        let (path, mut size) = (paths.blocks(dataset), [0; SIZE_BYTES]);
        let checksums = File::options().read(true).write(true).open(checksums_beside(&path))?;
        checksums.read_exact_at(&mut size, 0)?;
        Ok(Self { dataset, size: Bytes(u64::from_le_bytes(size)), data: File::open(path)?, checksums })
    }

    pub fn open_for_writing(paths: &Paths, dataset: Uuid) -> io::Result<Self> {
        let (blocks, path) = (Self::open(paths, dataset)?, paths.blocks(dataset));
        fs::set_permissions(&path, Permissions::from_mode(WRITABLE))?;
        Ok(Self { data: File::options().read(true).write(true).open(path)?, ..blocks })
    }

    pub fn remove(paths: &Paths, dataset: Uuid) {
        let path = paths.blocks(dataset);
        _ = fs::remove_file(checksums_beside(&path));
        _ = fs::remove_file(path);
    }

    pub fn checksum(&self, block: u32) -> Checksum {
        let mut checksum = Checksum::ABSENT;
        let read = self.checksums.read_exact_at(&mut checksum.0, position_of_checksum(block));
        read.map_or(Checksum::ABSENT, |()| checksum)
    }

    /// Returns the blocks that have arrived.
    pub fn present(&self) -> BlockSet {
        let mut all = vec![0; block_count(self.size) as usize * Checksum::BYTES];
        if self.checksums.read_exact_at(&mut all, position_of_checksum(0)).is_err() {
            return BlockSet::default();
        }
        let numbered = (0..).zip(all.chunks(Checksum::BYTES));
        numbered.filter(|(_, checksum)| *checksum != Checksum::ABSENT.0).map(|(block, _)| block).collect()
    }

    pub fn is_whole(&self) -> bool {
        self.present().count() == block_count(self.size)
    }

    /// Enters a block that has been checked. A block that is there already never changes.
    pub fn add(&self, block: u32, bytes: &[u8], checksum: Checksum) -> io::Result<()> {
        match self.checksum(block) {
            Checksum::ABSENT => {}
            known if known == checksum => return Ok(()),
            _ => return Err(io::Error::other(format!("block {block} is there already, with other bytes"))),
        }
        BlockFile::new(&self.data).write(block, bytes)?;
        self.checksums.write_all_at(&checksum.0, position_of_checksum(block))
    }

    /// Fills the files with the bytes of a stream. `after_block` is given each block as it is read, with the offset of its end.
    pub fn fill(&self, mut source: impl Read, mut after_block: impl FnMut(&[u8], u64)) -> io::Result<()> {
        let mut buffer = vec![0; block_length(self.size, 0)];
        for block in 0..block_count(self.size) {
            let bytes = &mut buffer[..block_length(self.size, block)];
            source.read_exact(bytes)?;
            after_block(bytes, block_offset(block) + bytes.len() as u64);
            self.add(block, bytes, Checksum::of(self.dataset, block, bytes))?;
        }
        Ok(())
    }

    /// Returns a block's bytes, which it reads into `buffer`. A block that does not match its checksum is given up.
    pub fn read_checked<'a>(&self, block: u32, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let checksum = Some(self.checksum(block)).filter(|checksum| *checksum != Checksum::ABSENT)?;
        buffer.resize(BLOCK_BYTES, 0);
        let bytes = &mut buffer[..block_length(self.size, block)];
        if self.data.read_exact_at(bytes, block_offset(block)).is_ok()
            && Checksum::of(self.dataset, block, bytes) == checksum
        {
            return Some(bytes);
        }
        _ = self.checksums.write_all_at(&Checksum::ABSENT.0, position_of_checksum(block));
        None
    }

    /// Gives up those of these blocks that are damaged.
    pub fn check(&self, blocks: impl IntoIterator<Item = u32>) {
        let mut buffer = Vec::new();
        for block in blocks {
            self.read_checked(block, &mut buffer);
        }
    }
}
