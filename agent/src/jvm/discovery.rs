//! Finds the JVMs among an attempt's processes, and reads their counters.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use nix::unistd::Pid;

use super::counters::{self, Counters};

/// Even the smallest JVM has more.
const FEWEST_THREADS: u64 = 6;
/// HotSpot's own limit on the file's size.
const LARGEST_FILE: u64 = 2 << 20;

/// A JVM's counters. The file stays readable after the JVM has exited and removed it, with its last figures.
#[derive(Debug)]
pub struct CounterFile {
    file: File,
    length: usize,
}

impl CounterFile {
    /// The path is the task's own word, so it is followed only to the very file that the process has mapped.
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
        Some(Self { file, length: usize::try_from(facts.len()).ok()? })
    }

    pub fn read(&self) -> Option<Counters> {
        let mut bytes = vec![0; self.length];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        counters::parse(&bytes)
    }
}

/// How often each process with many threads has been seen without counters.
#[derive(Debug, Default)]
pub struct Search(HashMap<Pid, u32>);

impl Search {
    /// Reading a process's mappings is slow, so one that is no JVM is looked at ever more rarely.
    pub fn among(&mut self, processes: Vec<Pid>) -> Vec<(Pid, CounterFile)> {
        let threads = |pid: &Pid| {
            fs::metadata(format!("/proc/{pid}/task")).map_or(0, |it| it.nlink().saturating_sub(2))
        };
        let (earlier, mut found) = (std::mem::take(&mut self.0), Vec::new());
        for pid in processes.into_iter().filter(|pid| threads(pid) >= FEWEST_THREADS) {
            let sightings = earlier.get(&pid).map_or(1, |count| count.saturating_add(1));
            match sightings.is_power_of_two().then(|| CounterFile::open(pid)).flatten() {
                Some(file) => found.push((pid, file)),
                None => _ = self.0.insert(pid, sightings),
            }
        }
        found
    }
}
