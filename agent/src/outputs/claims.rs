//! The outputs that a run reuses. They are listed in one file for the run, so that their records need not be written.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use highwater_common::ids::RunId;
use highwater_common::units::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::files::Stat;

/// A claim is a hash of the output's name, and a hash of the run that made the output.
const CLAIM_BYTES: usize = 2 * size_of::<u64>();
/// The files of so many runs are always kept, since a run can be retried. More are kept within the two limits below.
const LEAST_KEPT: usize = 16;
const MOST_KEPT: usize = 256;
const MOST_KEPT_BYTES: Bytes = Bytes::mib(32);
/// How many runs' claims a process keeps in memory.
const CACHE_ENTRIES: usize = 4;

static CACHE: Mutex<VecDeque<(Stat, Arc<Claims>)>> = Mutex::new(VecDeque::new());

fn hash_of_name(name: &Path) -> u64 {
    xxh3_64(name.as_os_str().as_bytes())
}

fn hash_of_run(run: RunId) -> u64 {
    xxh3_64(run.0.as_bytes())
}

/// The claims of one run.
#[derive(Debug)]
pub struct Claims {
    pub run: RunId,
    /// When the claims were made, by the file system's clock.
    made_ns: i64,
    /// They are sorted.
    all: Vec<(u64, u64)>,
}

impl Claims {
    /// Returns `None` if the run has claimed nothing.
    pub fn load(folder: &Path, run: RunId) -> Option<Arc<Self>> {
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let mut file = File::open(folder.join(run.to_string())).ok()?;
        let stat = Stat::of(&file.metadata().ok()?);
        if let Some((_, claims)) = cache().iter().find(|(known, claims)| *known == stat && claims.run == run)
        {
            return Some(claims.clone());
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let pairs = bytes.as_chunks().0.as_chunks().0.iter();
        let mut all: Vec<_> =
            pairs.map(|[name, maker]| (u64::from_le_bytes(*name), u64::from_le_bytes(*maker))).collect();
        all.sort_unstable();
        let claims = Arc::new(Self { run, made_ns: stat.modified_ns, all });
        let mut cache = cache();
        cache.truncate(CACHE_ENTRIES - 1);
        cache.push_front((stat, claims.clone()));
        Some(claims)
    }

    /// Returns `None` if the output is not claimed, and false if another run has replaced it since. `runs` are those
    /// of the output's record, and `written_ns` is when that was last written.
    pub fn holds(&self, name: &Path, runs: &[RunId], written_ns: i64) -> Option<bool> {
        let at = self.all.binary_search_by_key(&hash_of_name(name), |(name, _)| *name).ok()?;
        Some(written_ns <= self.made_ns || runs.iter().any(|run| hash_of_run(*run) == self.all[at].1))
    }
}

/// Adds to a run's file the name of each output, with the run that made it.
pub fn append(mut file: File, outputs: impl Iterator<Item = (PathBuf, RunId)>) -> io::Result<()> {
    let numbers = outputs.flat_map(|(name, maker)| [hash_of_name(&name), hash_of_run(maker)]);
    let bytes: Vec<u8> = numbers.flat_map(u64::to_le_bytes).collect();
    // A claim that an earlier write has left torn is overwritten.
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length - length % CLAIM_BYTES as u64))?;
    file.write_all(&bytes)?;
    Ok(nix::unistd::close(file)?)
}

/// Removes the files of the oldest runs, other than `run`.
pub fn remove_oldest(folder: &Path, run: RunId) {
    let own = folder.join(run.to_string());
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path() != own);
    let mut all: Vec<_> =
        entries.filter_map(|it| Some((Stat::of(&it.metadata().ok()?), it.path()))).collect();
    all.sort_by_key(|(stat, _)| std::cmp::Reverse(stat.modified_ns));
    let mut total = Bytes::ZERO;
    for (newer, (stat, path)) in all.iter().enumerate() {
        total += Bytes(stat.size);
        if newer >= MOST_KEPT || (newer >= LEAST_KEPT && total > MOST_KEPT_BYTES) {
            _ = fs::remove_file(path);
        }
    }
}
