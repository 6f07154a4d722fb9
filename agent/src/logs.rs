//! An attempt's log on disk, which keeps its start and its end however much is written.
//!
//! A log is cut into segments. The first is a plain file that stays. The later segments take turns in two more files,
//! each of which starts with the offset of its first byte as a little-endian `u64`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use highwater_common::ids::AttemptId;
use highwater_common::link::{LOG_CHUNK_BYTES, LOG_TAIL_BYTES};
use nix::sys::statvfs::statvfs;

use crate::state_dir::create_private;

const SEGMENT_BYTES: u64 = 4 << 20;
/// How much of a log's end is kept in memory: enough for an error and the stack trace that follows it.
pub const RECENT_BYTES: usize = 16 << 10;
const HEADER_BYTES: u64 = 8;

/// Logs leave this much of their disk free, or half of a small disk. That is twice what a store on the same disk
/// keeps in reserve.
const LEFT_FREE_BYTES: u64 = 128 << 20;
/// The disk's free space is checked again once all logs together have taken this much, or after `CHECK_INTERVAL`.
const BYTES_PER_CHECK: u64 = 1 << 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The least space that a file takes on its disk.
const BLOCK_BYTES: u64 = 4096;

/// Returns true, and counts the bytes as used, if the disk that holds `folder` can spare that many more for logs.
fn take_room(folder: &Path, bytes: u64) -> bool {
    /// The bytes that logs may still take without another check, and the time of the last check.
    static LEFT: Mutex<Option<(u64, Instant)>> = Mutex::new(None);
    let mut left = LEFT.lock().unwrap_or_else(PoisonError::into_inner);
    let (room, checked_at) = match *left {
        Some((room, checked_at)) if room >= bytes && checked_at.elapsed() < CHECK_INTERVAL => {
            (room, checked_at)
        }
        _ => (spare_bytes(folder).min(BYTES_PER_CHECK.max(bytes)), Instant::now()),
    };
    *left = room.checked_sub(bytes).map(|rest| (rest, checked_at));
    left.is_some()
}

/// Returns how much of a folder's disk logs may take. The folder need not exist yet. A file system that gives no
/// figures is taken to have room.
fn spare_bytes(folder: &Path) -> u64 {
    let disk = folder.ancestors().find_map(|path| statvfs(path).ok()).filter(|disk| disk.blocks() > 0);
    disk.map_or(u64::MAX, |disk| {
        let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
        bytes(disk.blocks_available()).saturating_sub(LEFT_FREE_BYTES.min(bytes(disk.blocks()) / 2))
    })
}

fn segment_path(folder: &Path, attempt: AttemptId, segment: u64) -> PathBuf {
    folder.join(match segment {
        0 => format!("{attempt}.log"),
        _ => format!("{attempt}.tail{}", segment % 2),
    })
}

/// Writes an attempt's output to disk. It never fails: once the disk has no room, output is dropped until the next
/// segment begins.
#[derive(Debug)]
pub struct LogWriter {
    folder: PathBuf,
    attempt: AttemptId,
    file: Option<File>,
    length: u64,
    tail: Vec<u8>,
}

impl LogWriter {
    /// No file is made before the first byte is written.
    pub fn new(folder: PathBuf, attempt: AttemptId) -> Self {
        Self { folder, attempt, file: None, length: 0, tail: Vec::new() }
    }

    pub fn append(&mut self, mut bytes: &[u8]) {
        self.tail.extend(&bytes[bytes.len().saturating_sub(RECENT_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(RECENT_BYTES));
        while !bytes.is_empty() {
            let filled = self.length % SEGMENT_BYTES;
            if filled == 0 {
                self.file =
                    if take_room(&self.folder, BLOCK_BYTES) { self.open_segment().ok() } else { None };
            }
            let room = usize::try_from(SEGMENT_BYTES - filled).unwrap_or(usize::MAX);
            let (part, rest) = bytes.split_at(room.min(bytes.len()));
            if let Some(file) = &mut self.file {
                let is_written = take_room(&self.folder, part.len() as u64) && file.write_all(part).is_ok();
                if !is_written {
                    self.file = None;
                }
            }
            self.length += part.len() as u64;
            bytes = rest;
        }
    }

    /// Returns the number of bytes that were appended, dropped parts included.
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn tail(&self) -> Option<String> {
        let tail = &self.tail[self.tail.len().saturating_sub(LOG_TAIL_BYTES)..];
        (!tail.is_empty()).then(|| String::from_utf8_lossy(tail).into_owned())
    }

    /// Has the end of the log include text that went elsewhere. That text is not written to the log.
    pub fn add_to_tail(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    /// Returns the end of the log, which is searched for errors about memory.
    pub fn recent(&self) -> String {
        String::from_utf8_lossy(&self.tail).into_owned()
    }

    fn open_segment(&self) -> io::Result<File> {
        let path = segment_path(&self.folder, self.attempt, self.length / SEGMENT_BYTES);
        if self.length == 0 {
            return create_private(&path).or_else(|_| {
                DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
                create_private(&path)
            });
        }
        // The old file is replaced and not truncated, so that a reader who has it open does not get bytes from the
        // wrong offset.
        let _ = fs::remove_file(&path);
        let mut file = create_private(&path)?;
        file.write_all(&self.length.to_le_bytes())?;
        Ok(file)
    }
}

struct Segment {
    file: File,
    header: u64,
    start: u64,
    end: u64,
}

impl Segment {
    fn open(folder: &Path, attempt: AttemptId, segment: u64) -> io::Result<Self> {
        let file = File::open(segment_path(folder, attempt, segment))?;
        let mut start = [0; 8];
        let header = if segment == 0 { 0 } else { HEADER_BYTES };
        if header > 0 {
            file.read_exact_at(&mut start, 0)?;
        }
        let start = u64::from_le_bytes(start);
        let end = start.saturating_add(file.metadata()?.len().saturating_sub(header));
        Ok(Self { file, header, start, end })
    }
}

/// Returns the first bytes that are kept at or after `offset`, along with the offset at which they start.
pub fn read(folder: &Path, attempt: AttemptId, offset: u64) -> (u64, Vec<u8>) {
    let segments = || (0..3).filter_map(|segment| Segment::open(folder, attempt, segment).ok());
    let next = || segments().filter(|segment| segment.end > offset).min_by_key(|segment| segment.start);
    // An apparent gap may have been written while the segments were being opened, so look once more.
    let found = next().and_then(|segment| if segment.start > offset { next() } else { Some(segment) });
    let Some(segment) = found else { return (offset, Vec::new()) };
    let start = offset.max(segment.start);
    let length = usize::try_from(segment.end - start).unwrap_or(usize::MAX).min(LOG_CHUNK_BYTES);
    let mut bytes = vec![0; length];
    match segment.file.read_exact_at(&mut bytes, start - segment.start + segment.header) {
        Ok(()) => (start, bytes),
        Err(_) => (offset, Vec::new()),
    }
}

/// Like [`read`], but from the state directory of an agent that is no longer running.
pub fn read_left_behind(state_dir: &Path, attempt: AttemptId, offset: u64) -> (u64, Vec<u8>) {
    let state = crate::state_dir::StateDir::open(state_dir);
    state.map_or((offset, Vec::new()), |state| read(&state.logs(attempt.run), attempt, offset))
}

/// Removes each run's folder of logs in which nothing was written since `cutoff`, unless the folder is in `in_use`.
pub fn remove_old(all_logs: &Path, cutoff: SystemTime, in_use: &[PathBuf]) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_old = |entry: &fs::DirEntry| {
        entry.metadata().and_then(|found| found.modified()).is_ok_and(|at| at < cutoff)
    };
    for run in entries(all_logs).filter(is_old).map(|entry| entry.path()) {
        if !in_use.contains(&run) && entries(&run).all(|log| is_old(&log)) {
            _ = fs::remove_dir_all(run);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::attempt;

    #[test]
    fn a_flood_keeps_its_start_and_its_end_at_their_true_offsets() {
        let folder = tempfile::tempdir().unwrap();
        let pattern: Vec<u8> = (0..=250).collect();
        let written = pattern.repeat(90_000);
        let mut log = LogWriter::new(folder.path().join("run"), attempt(1));
        written.chunks(60_001).for_each(|chunk| log.append(chunk));
        assert_eq!(log.length(), written.len() as u64);

        let (mut offset, mut gaps) = (0, Vec::new());
        while offset < log.length() {
            let (start, bytes) = read(&folder.path().join("run"), attempt(1), offset);
            assert!(!bytes.is_empty() && written[usize::try_from(start).unwrap()..].starts_with(&bytes));
            gaps.extend((start > offset).then_some(offset..start));
            offset = start + bytes.len() as u64;
        }
        assert_eq!(gaps, std::slice::from_ref(&(SEGMENT_BYTES..4 * SEGMENT_BYTES)));
        assert_eq!(read(&folder.path().join("run"), attempt(1), offset), (offset, Vec::new()));
    }

    #[test]
    fn a_log_that_cannot_be_stored_still_has_its_length_and_tail() {
        let mut log = LogWriter::new("/dev/null/run".into(), attempt(1));
        log.append(&[b'x'; 5000]);
        log.append(b"\xff end");
        assert_eq!(log.length(), 5005);
        assert_eq!(log.tail().unwrap(), "x".repeat(LOG_TAIL_BYTES - 5) + "\u{fffd} end");
    }

    #[test]
    fn only_logs_that_are_all_old_and_not_in_use_are_removed() {
        let root =
            crate::fixtures::tree(&[("old/a", ""), ("mixed/a", ""), ("mixed/new", ""), ("busy/a", "")]);
        for name in ["old/a", "mixed/a", "busy/a", "old", "mixed", "busy"] {
            File::open(root.path().join(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        remove_old(
            root.path(),
            SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(9),
            &[root.path().join("busy")],
        );
        assert_eq!(
            ["old", "mixed/a", "busy/a"].map(|name| root.path().join(name).exists()),
            [false, true, true]
        );
    }
}
