//! The file `store.witness`, which records how many writes the store must have. sled silently drops whatever
//! follows damage in its log, and this count reveals the loss.
//!
//! The file is written after each commit has reached the disk, but is not synced then. After a power cut it may be
//! behind the store, which is harmless. It is never ahead.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::StoreError;
use super::format::FORMAT;

const FILE: &str = "store.witness";
/// The JSON is padded to this width, so that each line overwrites the last one completely, within one disk sector.
const WIDTH: usize = 118;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WitnessRecord {
    pub format: u32,
    pub epoch: u32,
    /// How many writes were on disk.
    pub writes: u64,
    /// The checksum of the store's files, if it was closed in good order and has not been opened since.
    pub seal: Option<u32>,
}

impl WitnessRecord {
    pub const BLANK: Self = Self { format: FORMAT, epoch: 0, writes: 0, seal: None };

    /// Returns `None` if the file is missing or damaged.
    pub fn read(state_dir: &Path) -> Result<Option<Self>, StoreError> {
        let path = state_dir.join(FILE);
        match std::fs::read(&path) {
            Ok(line) => Ok(Self::parse(&line)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(StoreError::io(&path, error)),
        }
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let (checksum, json) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
        let is_whole = u32::from_str_radix(checksum, 16).ok()? == crc32fast::hash(json.as_bytes());
        serde_json::from_str(json).ok().filter(|_| is_whole)
    }
}

pub struct Witness {
    file: File,
    path: PathBuf,
    record: Mutex<WitnessRecord>,
}

impl Witness {
    pub fn begin(state_dir: &Path, record: WitnessRecord) -> Result<Self, StoreError> {
        let path = state_dir.join(FILE);
        let opened = File::options().write(true).create(true).truncate(false).open(&path);
        let file = opened.map_err(|error| StoreError::io(&path, error))?;
        let witness = Self { file, path, record: Mutex::new(record) };
        witness.update(|_| {})?;
        witness.file.set_len(WIDTH as u64 + 10).map_err(|error| StoreError::io(&witness.path, error))?;
        Ok(witness)
    }

    /// Applies `change` and rewrites the file. The seal is cleared unless `change` sets it.
    pub fn update(&self, change: impl FnOnce(&mut WitnessRecord)) -> Result<(), StoreError> {
        let mut record = self.record.lock().unwrap_or_else(PoisonError::into_inner);
        record.seal = None;
        change(&mut record);
        let json = serde_json::to_string(&*record).map_err(StoreError::Encode)?;
        let line = format!("{:08x} {json:WIDTH$}\n", crc32fast::hash(json.as_bytes()));
        self.file.write_all_at(line.as_bytes(), 0).map_err(|error| StoreError::io(&self.path, error))
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync_data().map_err(|error| StoreError::io(&self.path, error))
    }
}
