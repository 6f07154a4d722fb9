//! Hashes files, and remembers the digests of large ones for as long as they stay unchanged.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use highwater_common::content::Digest;

use crate::files::Stat;

/// A smaller file is hashed again each time.
const WORTH_REMEMBERING: u64 = 64 << 10;
const MOST_REMEMBERED: usize = 100_000;
const BUFFER_BYTES: usize = 256 << 10;
/// A file system's clock moves in ticks, so a file that has just changed can change again and keep its time.
const LONGEST_TICK: Duration = Duration::from_millis(20);

fn remembered() -> MutexGuard<'static, HashMap<Stat, Digest>> {
    static REMEMBERED: LazyLock<Mutex<HashMap<Stat, Digest>>> = LazyLock::new(Mutex::default);
    REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn remember(found: &Metadata, digest: Digest) {
    if found.len() >= WORTH_REMEMBERING {
        let mut remembered = remembered();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(Stat::of(found), digest);
    }
}

/// Hashes as much of the file as `found` says it has.
pub fn digest_of(file: &File, found: &Metadata) -> io::Result<Digest> {
    let stat = Stat::of(found);
    if let Some(digest) = remembered().get(&stat) {
        return Ok(*digest);
    }
    let changed_at = SystemTime::UNIX_EPOCH + Duration::from_nanos(stat.changed_ns.try_into().unwrap_or(0));
    let has_settled = changed_at.elapsed().is_ok_and(|age| age > LONGEST_TICK);
    let digest = hash(file, found.len())?;
    if has_settled {
        remember(found, digest);
    }
    Ok(digest)
}

/// Reads the file, whatever is remembered of it.
pub fn hash(file: &File, size: u64) -> io::Result<Digest> {
    let at_most = |left: u64| usize::try_from(left).unwrap_or(usize::MAX).min(BUFFER_BYTES);
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; at_most(size)]);
    while hasher.count() < size {
        let chunk = &mut buffer[..at_most(size - hasher.count())];
        file.read_exact_at(chunk, hasher.count()).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::other("it became shorter while it was being read"),
            _ => error,
        })?;
        hasher.update(chunk);
    }
    Ok(Digest(hasher.finalize()))
}
