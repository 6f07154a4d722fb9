//! Writes a stream into a file and hashes it on the way, in one pass and with a fixed amount of memory.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::thread;

use highwater_common::content::Digest;

const CHUNK_BYTES: usize = 512 << 10;
/// The number of chunks that can be between the thread that reads and the thread that writes.
const CHUNKS: usize = 4;
/// For less than this, a second thread would cost more than it saves.
const WORTH_A_THREAD: u64 = 4 << 20;

#[derive(Debug)]
pub enum Fault {
    /// What was read up to the fault is in the file, and the rest can follow from any source.
    Source(io::Error),
    Disk(io::Error),
    Cancelled,
}

/// The start of a file, with the hash of that start.
#[derive(Default)]
pub struct Partial {
    hasher: blake3::Hasher,
}

impl Partial {
    pub fn length(&self) -> u64 {
        self.hasher.count()
    }

    pub fn digest(&self) -> Digest {
        Digest(self.hasher.finalize())
    }

    /// Reads from `source` until the file has `size` bytes.
    pub fn fill(
        &mut self,
        file: &File,
        size: u64,
        source: &mut dyn Read,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<(), Fault> {
        if size - self.length() >= WORTH_A_THREAD {
            return self.fill_with_writer(file, size, source, is_cancelled);
        }
        let mut chunk = Vec::new();
        while self.length() < size {
            let offset = self.length();
            let read = self.read_chunk(&mut chunk, size, source, is_cancelled);
            file.write_all_at(&chunk, offset).map_err(Fault::Disk)?;
            read?;
        }
        Ok(())
    }

    /// Writing to the page cache takes about as long as receiving and hashing together, so it gets its own thread.
    fn fill_with_writer(
        &mut self,
        file: &File,
        size: u64,
        source: &mut dyn Read,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<(), Fault> {
        let (send_full, full) = mpsc::sync_channel::<(u64, Vec<u8>)>(CHUNKS);
        let (send_empty, empty) = mpsc::sync_channel(CHUNKS);
        for _ in 0..CHUNKS {
            _ = send_empty.send(Vec::new());
        }
        let write = move || {
            for (offset, chunk) in full {
                file.write_all_at(&chunk, offset)?;
                _ = send_empty.send(chunk);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let writer = thread::Builder::new().spawn_scoped(scope, write).map_err(Fault::Disk)?;
            let mut read = Ok(());
            while read.is_ok() && self.length() < size {
                // The channels close if the writer fails.
                let Ok(mut chunk) = empty.recv() else { break };
                let offset = self.length();
                read = self.read_chunk(&mut chunk, size, source, is_cancelled);
                _ = send_full.send((offset, chunk));
            }
            drop(send_full);
            writer
                .join()
                .unwrap_or_else(|_| Err(io::Error::other("the writer failed")))
                .map_err(Fault::Disk)?;
            read
        })
    }

    /// Leaves in `chunk` exactly what has been read and hashed, even after a fault.
    fn read_chunk(
        &mut self,
        chunk: &mut Vec<u8>,
        size: u64,
        source: &mut dyn Read,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<(), Fault> {
        // Chunks end at multiples of their size, also after a break, since BLAKE3 is fastest on such pieces.
        let to_boundary = CHUNK_BYTES as u64 - self.length() % CHUNK_BYTES as u64;
        let wanted = usize::try_from(to_boundary.min(size - self.length())).unwrap_or(CHUNK_BYTES);
        if chunk.len() < wanted {
            *chunk = vec![0; wanted];
        }
        let (mut filled, mut outcome) = (0, Ok(()));
        while filled < wanted && outcome.is_ok() {
            outcome = match source.read(&mut chunk[filled..wanted]) {
                _ if is_cancelled() => Err(Fault::Cancelled),
                Ok(0) => {
                    Err(Fault::Source(io::Error::new(ErrorKind::UnexpectedEof, "the transfer broke off")))
                }
                Ok(count) => {
                    filled += count;
                    Ok(())
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
                Err(error) => Err(Fault::Source(error)),
            };
        }
        chunk.truncate(filled);
        self.hasher.update(chunk);
        outcome
    }
}
