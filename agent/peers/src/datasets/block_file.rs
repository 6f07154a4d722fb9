//! Writes blocks at their offsets in a file, in the way that costs least on its file system.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr;

use highwater_common::datasets::{BLOCK_BYTES, block_offset};
use nix::libc;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

/// Linux has had this since 6.1. Not every C library names it.
const MADV_COLLAPSE: libc::c_int = 25;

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
        if self.is_in_memory && bytes.len() == BLOCK_BYTES {
            // The kernel makes no huge page of a range that is all hole.
            self.file.write_all_at(&bytes[..1], offset)?;
            self.ask_for_huge_page(offset);
        }
        self.file.write_all_at(bytes, offset)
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
