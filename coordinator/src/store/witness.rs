//! A line beside the store that says how far it had got. sled drops whatever follows damage in its log, and
//! says nothing; this is how that is noticed.
//!
//! It is written after each commit has reached the disk, and does not wait for the disk itself. A power cut can
//! so leave it behind the store, which is harmless, but never ahead.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::StoreError;
use super::format::FORMAT;

const FILE: &str = "store.witness";
/// Each line covers the one before, within one sector.
const WIDTH: usize = 118;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Testimony {
    pub format: u32,
    pub epoch: u32,
    /// How many writes were on disk.
    pub writes: u64,
    /// The checksum of the store's files, if it was closed in good order and has not been opened since.
    pub seal: Option<u32>,
}

impl Testimony {
    pub const BLANK: Self = Self { format: FORMAT, epoch: 0, writes: 0, seal: None };

    /// `None` if there is no witness, or it is itself damaged.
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
    said: Mutex<Testimony>,
}

impl Witness {
    pub fn begin(state_dir: &Path, testimony: Testimony) -> Result<Self, StoreError> {
        let path = state_dir.join(FILE);
        let opened = File::options().write(true).create(true).truncate(false).open(&path);
        let file = opened.map_err(|error| StoreError::io(&path, error))?;
        let witness = Self { file, path, said: Mutex::new(testimony) };
        witness.amend(|_| {})?;
        witness.file.set_len(WIDTH as u64 + 10).map_err(|error| StoreError::io(&witness.path, error))?;
        Ok(witness)
    }

    /// Breaks the seal, unless `change` sets one.
    pub fn amend(&self, change: impl FnOnce(&mut Testimony)) -> Result<(), StoreError> {
        let mut said = self.said.lock().unwrap_or_else(PoisonError::into_inner);
        said.seal = None;
        change(&mut said);
        let json = serde_json::to_string(&*said).map_err(StoreError::Encode)?;
        let line = format!("{:08x} {json:WIDTH$}\n", crc32fast::hash(json.as_bytes()));
        self.file.write_all_at(line.as_bytes(), 0).map_err(|error| StoreError::io(&self.path, error))
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync_data().map_err(|error| StoreError::io(&self.path, error))
    }
}
