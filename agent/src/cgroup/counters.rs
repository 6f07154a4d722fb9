//! Reads what a cgroup's memory controller has counted.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use highwater_common::units::Bytes;

use super::directory::{Cgroup, Version};

/// An upper bound for a small process, with its stack, its mappings and a few pipes.
const KERNEL_MEMORY_PER_THREAD: Bytes = Bytes::kib(256);
/// Less kernel memory than this is not worth the reads that v1 takes to estimate it.
pub const SLIGHT_KERNEL_MEMORY: Bytes = Bytes::mib(4);
/// An entry of 8 bytes maps a page of 4 KiB.
const BYTES_PER_PAGE_TABLE_BYTE: u64 = 512;

/// The figures of `memory.stat`, for a cgroup and everything beneath it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub anon: Bytes,
    pub shmem: Bytes,
    /// This is zero on v2, where the node's cgroup may not swap.
    pub swap: Bytes,
    /// The page cache, of which `shmem` is a part.
    pub cache: Bytes,
    pub mapped: Bytes,
    /// The part of the page cache that is locked in memory, without `shmem`.
    pub locked: Bytes,
    /// The part of the page cache that has been used more than once, without `shmem`.
    pub active: Bytes,
    /// Kernel memory that cannot be reclaimed. Only v2 tells it from the rest.
    pub kernel: Option<Bytes>,
    pub faults: u64,
    pub major_faults: u64,
    /// Pages of files that were read again after their eviction. Older kernels do not count them on v1.
    pub refaults: Option<u64>,
}

impl Stat {
    pub fn need(self) -> Bytes {
        self.anon + self.shmem + self.swap + self.locked + self.kernel.unwrap_or_default()
    }

    /// Returns the part of a cgroup's charge that is the kernel's own memory, with pages that it has not counted yet.
    pub fn in_kernel(self, charge: Bytes) -> Bytes {
        charge - self.anon - self.cache
    }

    /// Returns the part of the charge that is not in [`Self::need`], and that the kernel may be unable to reclaim even
    /// so. Anything more than a slight amount of kernel memory has been told apart.
    pub fn uncounted(self, charge: Bytes) -> Bytes {
        self.in_kernel(charge).min(SLIGHT_KERNEL_MEMORY) - self.kernel.unwrap_or_default()
    }

    fn parse(text: &str, version: Version) -> Option<Self> {
        // On v1 only the figures with this prefix take in the cgroups beneath.
        let (prefix, [anon, cache, mapped]) = match version {
            Version::V1 => ("total_", ["rss", "cache", "mapped_file"]),
            Version::V2 => ("", ["anon", "file", "file_mapped"]),
        };
        let lines: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix(prefix)?.split_once(' ')).collect();
        let count = |name| lines.iter().find(|(own, _)| *own == name)?.1.parse::<u64>().ok();
        let size = |name| count(name).map(Bytes);
        let sum = |names: &[&'static str]| names.iter().copied().filter_map(size).sum::<Bytes>();
        let (cache, shmem) = (size(cache)?, size("shmem")?);
        // Linux 5.18 added `kernel`, which also counts what no other line shows, such as the buffers of pipes.
        let kernel = size("kernel").map_or_else(
            || sum(&["kernel_stack", "pagetables", "percpu", "slab_unreclaimable"]),
            |total| total - sum(&["slab_reclaimable"]),
        );
        Some(Self {
            anon: size(anon)?,
            shmem,
            swap: sum(&["swap"]),
            cache,
            mapped: size(mapped)?,
            // The unevictable list also has locked anonymous pages, which `anon` counts already.
            locked: (cache - shmem - sum(&["active_file", "inactive_file"])).min(sum(&["unevictable"])),
            active: sum(&["active_file"]),
            kernel: (version == Version::V2).then(|| kernel + sum(&["sock"])),
            faults: count("pgfault")?,
            major_faults: count("pgmajfault").unwrap_or(0),
            refaults: count("workingset_refault_file").or_else(|| count("workingset_refault")),
        })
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
        read(&self.path.join("memory.stat"), |text| Stat::parse(text, self.version))
    }

    /// Returns [`Stat::kernel`] or, on v1, an estimate of it if it may be more than slight.
    pub fn kernel_memory(&self, stat: Stat, charge: Bytes) -> Option<Bytes> {
        let estimate =
            || (stat.in_kernel(charge) > SLIGHT_KERNEL_MEMORY).then(|| self.estimate_kernel_memory(stat));
        stat.kernel.or_else(|| estimate()?)
    }

    /// Estimates [`Stat::kernel`] on v1, whose only figure includes dentry caches that can be reclaimed. That figure
    /// is believed as far as the stacks and page tables of the cgroup's threads could account for it.
    fn estimate_kernel_memory(&self, stat: Stat) -> Option<Bytes> {
        let total = read(&self.path.join("memory.kmem.usage_in_bytes"), bytes)?;
        let threads = fs::read_to_string(self.join_file()).ok()?.lines().count() as u64;
        let page_tables = Bytes((stat.anon + stat.mapped).0 / BYTES_PER_PAGE_TABLE_BYTE);
        Some(total.min(Bytes((KERNEL_MEMORY_PER_THREAD + page_tables).0.saturating_mul(threads))))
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

/// The open file with a cgroup's whole charge, which is far cheaper to read than `memory.stat`.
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
            kernel: Some(Bytes::ZERO),
            faults: 4,
            ..Stat::default()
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
            ..Stat::default()
        };
        assert_eq!(cgroup.stat(), Some(stat));
        assert_eq!(cgroup.oom_kills(), Some(0));
    }

    #[test]
    fn v2_need_has_locked_files_and_the_kernel_memory_that_cannot_be_reclaimed() {
        let common = "anon 100\nfile 900\nshmem 0\nfile_mapped 0\npgfault 0\nactive_file 500\ninactive_file 200\n\
                      unevictable 300\nkernel_stack 10\npagetables 20\nslab_reclaimable 5000\nslab_unreclaimable 4\n";
        let stat = |more| Stat::parse(&format!("{common}{more}"), Version::V2).unwrap();
        let (older, newer) =
            (stat("workingset_refault 7\n"), stat("kernel 5040\nworkingset_refault_file 8\n"));
        assert_eq!((older.need(), older.refaults), (Bytes(334), Some(7)));
        assert_eq!((newer.need(), newer.refaults), (Bytes(340), Some(8)));
    }

    #[test]
    fn v1_does_not_take_the_cached_names_of_a_large_folder_for_need() {
        let estimate = |threads| {
            let root =
                tree(&[("memory.kmem.usage_in_bytes", "104857600"), ("tasks", &"1\n".repeat(threads))]);
            Cgroup::at(root.path().into(), Version::V1).estimate_kernel_memory(Stat::default())
        };
        assert_eq!((estimate(4), estimate(2000)), (Some(Bytes::mib(1)), Some(Bytes::mib(100))));
    }
}
