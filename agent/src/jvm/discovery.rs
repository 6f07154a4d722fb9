//! Finds the JVMs among an attempt's processes, and reads their counters.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use nix::unistd::Pid;

use super::counters::{self, Counters};
use crate::blocking::bounded::Poller;
use crate::blocking::descriptors::move_high;
use crate::blocking::pool;
use crate::task_user::{TaskUser, acting_as};

/// Even the smallest JVM has more threads than this.
const FEWEST_THREADS: u64 = 6;
/// HotSpot's own limit on the file's size.
const LARGEST_FILE: u64 = 2 << 20;

/// A JVM's counters. The file stays readable after the JVM has exited and removed it, with its last figures.
#[derive(Debug)]
pub struct CounterFile {
    /// It is `None` only while this is dropped.
    file: Option<Arc<File>>,
    length: usize,
    poller: Poller,
}

impl Drop for CounterFile {
    /// In a container the file may lie on a network file system, where even a close can hang.
    fn drop(&mut self) {
        let file = self.file.take();
        pool::spawn(move || drop(file));
    }
}

impl CounterFile {
    /// The task controls the path, so the file is opened only if it is the very inode that the process has mapped.
    fn open(pid: Pid) -> Option<Self> {
        let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
        let maps = String::from_utf8_lossy(&maps);
        // Tools such as jstat map other JVMs' files too, but cannot write them.
        let line = maps.lines().find(|line| line.contains("/hsperfdata_") && line.contains(" rw-s "))?;
        let (fields, path) = line.split_at(line.find('/')?);
        let inode: u64 = fields.split_whitespace().nth(4)?.parse().ok()?;
        let open = |flags, path: String| File::options().read(true).custom_flags(flags).open(path).ok();
        let found = open(libc::O_PATH | libc::O_NOFOLLOW, format!("/proc/{pid}/root{path}"))?;
        let facts = found
            .metadata()
            .ok()
            .filter(|it| it.is_file() && it.ino() == inode && it.len() <= LARGEST_FILE)?;
        let file = open(0, format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&found)))?;
        let length = usize::try_from(facts.len()).ok()?;
        Some(Self { file: Some(Arc::new(move_high(file))), length, poller: Poller::default() })
    }

    pub fn read(&self) -> Option<Counters> {
        let (file, mut bytes) = (self.file.clone()?, vec![0; self.length]);
        let bytes = self.poller.call(move || file.read_exact_at(&mut bytes, 0).map(|()| bytes))?;
        counters::parse(&bytes.ok()?)
    }
}

#[derive(Debug, Default)]
pub struct Search {
    /// How often each process with many threads has been seen without counters.
    sightings: HashMap<Pid, u32>,
    /// A process's mappings cannot be read while the process waits for a hung mount in `mmap`.
    poller: Poller,
}

impl Search {
    /// Reading a process's mappings is slow, so a process that is no JVM is checked more and more rarely.
    pub fn among(&mut self, processes: Vec<Pid>, run_as: Option<&TaskUser>) -> Vec<(Pid, CounterFile)> {
        let threads = |pid: &Pid| {
            fs::metadata(format!("/proc/{pid}/task")).map_or(0, |it| it.nlink().saturating_sub(2))
        };
        let (earlier, mut found) = (std::mem::take(&mut self.sightings), Vec::new());
        for pid in processes.into_iter().filter(|pid| threads(pid) >= FEWEST_THREADS) {
            let sightings = earlier.get(&pid).map_or(1, |count| count.saturating_add(1));
            if sightings.is_power_of_two()
                && let Some(file) = self.open(pid, run_as.cloned())
            {
                found.push((pid, file));
            } else {
                self.sightings.insert(pid, sightings);
            }
        }
        found
    }

    fn open(&self, pid: Pid, run_as: Option<TaskUser>) -> Option<CounterFile> {
        self.poller.call(move || acting_as(run_as.as_ref(), || CounterFile::open(pid)).ok()?)?
    }
}
