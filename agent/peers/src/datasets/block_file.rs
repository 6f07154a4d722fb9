//! Writes blocks at their offsets in a file, in the way that costs least on its file system.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering};

use highwater_common::datasets::{BLOCK_BYTES, block_offset};
use nix::libc;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::sys::time::{TimeSpec, TimeValLike};

/// Linux has had this since 6.1. Not every C library names it.
const MADV_COLLAPSE: libc::c_int = 25;

/// One block in this many gets the sort of pages that seems to cost more, in case that has changed.
const TRIAL_INTERVAL: u32 = 32;

/// The cpu time that the last block with each sort of pages took.
///
/// A huge page mostly costs a quarter of what its small ones do. But a virtual machine may have given its free huge
/// pages back to its host, and those cost five times as much.
struct Costs {
    huge: AtomicI64,
    small: AtomicI64,
    blocks: AtomicU32,
}

static COSTS: Costs = Costs { huge: AtomicI64::new(0), small: AtomicI64::new(0), blocks: AtomicU32::new(1) };

impl Costs {
    fn should_be_huge(&self) -> bool {
        let is_trial = self.blocks.fetch_add(1, Ordering::Relaxed).is_multiple_of(TRIAL_INTERVAL);
        (self.huge.load(Ordering::Relaxed) <= self.small.load(Ordering::Relaxed)) != is_trial
    }
}

/// Returns the cpu time that this thread has used.
fn cpu_nanoseconds() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes the time through the pointer.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    TimeSpec::from(time).num_nanoseconds()
}

/// A file that already has its full length, and is open for both reading and writing.
pub struct BlockFile<'a> {
    file: &'a File,
    is_in_memory: bool,
}

impl<'a> BlockFile<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, is_in_memory: fstatfs(file).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC) }
    }

    pub fn write(&self, block: u32, bytes: &[u8]) -> io::Result<()> {
        let offset = block_offset(block);
        if !self.is_in_memory || bytes.len() < BLOCK_BYTES {
            return self.file.write_all_at(bytes, offset);
        }
        let (is_huge, began) = (COSTS.should_be_huge(), cpu_nanoseconds());
        if is_huge {
            // The kernel makes no huge page of a range that is all hole.
            self.file.write_all_at(&bytes[..1], offset)?;
            self.ask_for_huge_page(offset);
        }
        self.file.write_all_at(bytes, offset)?;
        let cost = if is_huge { &COSTS.huge } else { &COSTS.small };
        cost.store(cpu_nanoseconds() - began, Ordering::Relaxed);
        Ok(())
    }

    /// Most of the cost of writing to tmpfs lies in allocating its small pages one by one, and it seldom uses huge
    /// pages by itself. Where this fails, the block simply gets small ones.
    fn ask_for_huge_page(&self, offset: u64) {
        let Ok(offset) = libc::off_t::try_from(offset) else { return };
        let (span, unused) = (2 * BLOCK_BYTES, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
        // SAFETY: the fixed mapping lies within the span that the first call has just reserved, which is twice its
        // length. Nothing reads or writes through either, and both are gone before this returns.
        unsafe {
            let reserved = libc::mmap(ptr::null_mut(), span, libc::PROT_NONE, unused, -1, 0);
            if reserved == libc::MAP_FAILED {
                return;
            }
            let aligned = reserved.map_addr(|address| address.next_multiple_of(BLOCK_BYTES));
            let fixed = libc::MAP_SHARED | libc::MAP_FIXED;
            if libc::mmap(aligned, BLOCK_BYTES, libc::PROT_READ, fixed, self.file.as_raw_fd(), offset)
                == aligned
            {
                libc::madvise(aligned, BLOCK_BYTES, MADV_COLLAPSE);
            }
            libc::munmap(reserved, span);
        }
    }
}
