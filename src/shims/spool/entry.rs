//! A batch's file: the batch in its first line, and then a line for each job that has ended. It only ever grows.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use super::batch::Batch;
use super::folder::{Lock, at, if_there};
use super::standing::Standing;
use crate::failure::Failure;

pub struct Entry {
    pub batch: Batch,
    /// By position. That of a job which has not ended is only as new as the last look at the coordinator.
    pub standings: Vec<Standing>,
    /// Whether the coordinator had yet to get these jobs when they were last looked at.
    pub is_unsent: bool,
    path: PathBuf,
    bytes_read: u64,
}

impl Entry {
    pub(super) fn create(path: PathBuf, batch: Batch) -> Result<Self, Failure> {
        let line = serde_json::to_string(&batch).map_err(Failure::bad_input)? + "\n";
        let write = |mut file: File| file.write_all(line.as_bytes()).and_then(|()| file.sync_data());
        File::create_new(&path).and_then(write).map_err(at(&path))?;
        Ok(Self::new(path, batch, line.len()))
    }

    fn new(path: PathBuf, batch: Batch, bytes_read: usize) -> Self {
        let standings = vec![Standing::default(); batch.size()];
        Self { batch, standings, is_unsent: false, path, bytes_read: bytes_read as u64 }
    }

    /// Returns `None` if there is no such file, or if its first line is not whole.
    pub(super) fn read(path: PathBuf) -> Result<Option<Self>, Failure> {
        let Some(bytes) = if_there(std::fs::read(&path)).map_err(at(&path))? else { return Ok(None) };
        let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else { return Ok(None) };
        let Ok(batch) = serde_json::from_slice(&bytes[..end]) else { return Ok(None) };
        let mut entry = Self::new(path, batch, end);
        entry.take_in(&bytes[end..]);
        Ok(Some(entry))
    }

    /// Reads the ends that other processes have added. Returns false if the batch has been withdrawn.
    pub fn catch_up(&mut self) -> Result<bool, Failure> {
        let Some(mut file) = if_there(File::open(&self.path)).map_err(at(&self.path))? else {
            return Ok(false);
        };
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.bytes_read))
            .and_then(|_| file.read_to_end(&mut bytes))
            .map_err(at(&self.path))?;
        self.take_in(&bytes);
        Ok(true)
    }

    fn take_in(&mut self, bytes: &[u8]) {
        for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.bytes_read += line.len() as u64;
            if let Ok((position, end)) = serde_json::from_slice::<(usize, Standing)>(line)
                && let Some(standing) = self.standings.get_mut(position)
            {
                *standing = end;
            }
        }
    }

    pub(super) fn add_ends(&mut self, _: &Lock, ends: &[(usize, Standing)]) -> Result<(), Failure> {
        // The first line break closes any line that a crash has cut short.
        let mut lines = String::from("\n");
        for end in ends {
            lines += &(serde_json::to_string(end).map_err(Failure::internal)? + "\n");
        }
        let file = File::options().append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(lines.as_bytes())).map_err(at(&self.path))?;
        self.catch_up().map(drop)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = usize> + use<'_> {
        (0..self.standings.len()).filter(|position| !self.standings[*position].state.has_ended())
    }

    pub fn has_ended(&self) -> bool {
        self.unfinished().next().is_none()
    }
}
