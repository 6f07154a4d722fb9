//! Reads what a cgroup's memory controller has counted.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use highwater_common::units::Bytes;

use super::{Cgroup, Version};

/// From `memory.stat`, for a cgroup and all beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub anon: Bytes,
    pub shmem: Bytes,
    /// Zero on v2, where the node has no swap.
    pub swap: Bytes,
    /// The page cache, of which `shmem` is a part.
    pub cache: Bytes,
    pub mapped: Bytes,
    pub faults: u64,
}

impl Stat {
    pub fn need(self) -> Bytes {
        self.anon + self.shmem + self.swap
    }
}

/// The number on the line that starts with `name` and a space.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The kernel gives all of a small file in one read, which saves the two further calls of `fs::read`.
fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = [0; 4096];
    let length = File::open(path).ok()?.read(&mut buffer).ok()?;
    parse(str::from_utf8(&buffer[..length]).ok()?)
}

fn bytes(text: &str) -> Option<Bytes> {
    text.trim().parse().ok().map(Bytes)
}

impl Cgroup {
    pub fn stat(&self) -> Option<Stat> {
        let [anon, shmem, cache, mapped, faults] = match self.version {
            Version::V1 => ["total_rss", "total_shmem", "total_cache", "total_mapped_file", "total_pgfault"],
            Version::V2 => ["anon", "shmem", "file", "file_mapped", "pgfault"],
        };
        read(&self.path.join("memory.stat"), |text| {
            Some(Stat {
                anon: Bytes(field(text, anon)?),
                shmem: Bytes(field(text, shmem)?),
                swap: Bytes(field(text, "total_swap").unwrap_or(0)),
                cache: Bytes(field(text, cache)?),
                mapped: Bytes(field(text, mapped)?),
                faults: field(text, faults)?,
            })
        })
    }

    /// The highest charge, cache and kernel memory included. v2 has it from Linux 5.19.
    pub fn high_water_mark(&self) -> Option<Bytes> {
        read(&self.file("memory.max_usage_in_bytes", "memory.peak"), bytes)
    }

    /// How many of its processes the kernel has killed for memory. Counted from Linux 4.13.
    pub fn oom_kills(&self) -> Option<u64> {
        read(&self.file("memory.oom_control", "memory.events"), |text| field(text, "oom_kill"))
    }

    pub fn gauge(&self) -> io::Result<Gauge> {
        File::open(self.file("memory.usage_in_bytes", "memory.current")).map(Gauge)
    }
}

/// A cgroup's whole charge, kept open since it is far cheaper to read than `memory.stat`.
#[derive(Debug)]
pub struct Gauge(File);

impl Gauge {
    pub fn read(&self) -> Option<Bytes> {
        let mut buffer = [0; 24];
        let length = self.0.read_at(&mut buffer, 0).ok()?;
        bytes(str::from_utf8(&buffer[..length]).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::tree;

    #[test]
    fn v2_counters_are_not_confused_with_those_of_similar_names() {
        let root = tree(&[
            ("memory.stat", "anon_thp 9\nanon 1\nfile 8\nshmem_thp 9\nshmem 2\nfile_mapped 3\npgfault 4\n"),
            ("memory.events", "oom 7\noom_group_kill 1\noom_kill 2\n"),
            ("memory.current", "4096\n"),
        ]);
        let cgroup = Cgroup::at(root.path().into(), Version::V2);
        let stat = Stat {
            anon: Bytes(1),
            shmem: Bytes(2),
            swap: Bytes(0),
            cache: Bytes(8),
            mapped: Bytes(3),
            faults: 4,
        };
        assert_eq!(cgroup.stat(), Some(stat));
        assert_eq!(cgroup.oom_kills(), Some(2));
        assert_eq!(cgroup.gauge().unwrap().read(), Some(Bytes(4096)));
        assert_eq!(cgroup.high_water_mark(), None);
    }

    #[test]
    fn v1_counts_the_whole_subtree_and_its_swap() {
        let stat = "rss 9\ntotal_rss_huge 9\ntotal_rss 1\ntotal_shmem 2\ntotal_mapped_file 3\n\
                    total_cache 8\ntotal_swapcached 9\ntotal_swap 5\ntotal_pgfault 4\n";
        let root = tree(&[("memory.stat", stat), ("memory.oom_control", "oom_kill_disable 1\noom_kill 0\n")]);
        let cgroup = Cgroup::at(root.path().into(), Version::V1);
        let stat = Stat {
            anon: Bytes(1),
            shmem: Bytes(2),
            swap: Bytes(5),
            cache: Bytes(8),
            mapped: Bytes(3),
            faults: 4,
        };
        assert_eq!(cgroup.stat(), Some(stat));
        assert_eq!(cgroup.oom_kills(), Some(0));
    }
}
