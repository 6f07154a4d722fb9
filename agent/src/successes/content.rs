//! Hashes the content of files, within limits that keep that cheap.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use highwater_common::units::Bytes;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::files::Stat;

/// A larger file is compared by its size and time alone.
pub const LARGEST_HASHED: Bytes = Bytes::mib(64);
/// The most that is hashed of what a task reads, and the most of what it makes.
const MOST_HASHED: Bytes = Bytes::mib(1024);
/// Opening a file costs about as much as hashing this much of it.
const LEAST_CHARGE: Bytes = Bytes::kib(4);
const CHUNK: Bytes = Bytes::kib(128);
const MOST_REMEMBERED: usize = 16_384;

/// The hashes that this process has worked out, so that a file which many tasks read is hashed once.
fn remembered() -> MutexGuard<'static, HashMap<Stat, u64>> {
    static HASHES: LazyLock<Mutex<HashMap<Stat, u64>>> = LazyLock::new(Mutex::default);
    HASHES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How much may still be hashed for one task.
pub struct Budget(Bytes);

impl Default for Budget {
    fn default() -> Self {
        Self(MOST_HASHED)
    }
}

impl Budget {
    /// Returns `None` for a file that is past the limits.
    pub fn hash(&mut self, path: &Path, stat: &Stat) -> Option<u64> {
        let charge = Bytes(stat.size).max(LEAST_CHARGE);
        if charge > LARGEST_HASHED.min(self.0) {
            return None;
        }
        self.0 -= charge;
        hash(path, stat)
    }
}

/// Returns `None` if the path is no regular file, cannot be read, or does not stay as `stat` describes it.
pub fn hash(path: &Path, stat: &Stat) -> Option<u64> {
    // The kernel's own files have a size that says nothing of their content.
    if !stat.is_file || path.starts_with("/proc") || path.starts_with("/sys") {
        return None;
    } else if stat.size == 0 {
        return Some(xxh3_64(&[]));
    } else if let Some(known) = remembered().get(stat) {
        return Some(*known);
    }
    let hash = read_and_hash(path, stat)?;
    let mut remembered = remembered();
    if remembered.len() >= MOST_REMEMBERED {
        remembered.clear();
    }
    remembered.insert(*stat, hash);
    Some(hash)
}

fn read_and_hash(path: &Path, stat: &Stat) -> Option<u64> {
    // A named pipe that has taken the file's place must not keep the call waiting.
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let (mut hasher, mut left) = (Xxh3Default::new(), usize::try_from(stat.size).ok()?);
    let mut buffer = vec![0; usize::try_from(stat.size.min(CHUNK.0)).ok()?];
    while left > 0 {
        let length = left.min(buffer.len());
        file.read_exact(&mut buffer[..length]).ok()?;
        hasher.update(&buffer[..length]);
        left -= length;
    }
    (Stat::of(&file.metadata().ok()?) == *stat).then(|| hasher.digest())
}
