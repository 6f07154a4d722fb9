//! Writes each block to every node that is to have it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use highwater_common::datasets::{BLOCK_BYTES, block_count, block_length, block_offset};
use highwater_common::link::{BlockHolder, BlockMap};

use super::client::{
    BLOCKS_PER_REQUEST, BlockClient, BlockError, MOST_FAILURES, describe, in_parallel, lock, windows,
};
use super::protocol::{BlockRequest, Checksum};
use crate::channel::Channel;

#[derive(Clone, Copy)]
enum Source<'a> {
    File(&'a File),
    /// The bytes of consecutive blocks, from the one with this number on.
    Window(u32, &'a [u8]),
}

/// What the threads of one write share.
struct Writing<'a> {
    source: Source<'a>,
    /// The first error that ends the write. The other threads then stop too.
    error: Mutex<Option<BlockError>>,
}

impl BlockClient {
    pub fn write_from_file(&self, file: &File) -> Result<(), BlockError> {
        self.write(0..block_count(self.map().size), Source::File(file))
    }

    /// Reads exactly the dataset's size from the stream.
    pub fn write_from_stream(&self, stream: &mut impl Read) -> Result<(), BlockError> {
        let (size, mut bytes) = (self.map().size, Vec::new());
        for window in windows(size) {
            bytes.resize(window.clone().map(|block| block_length(size, block)).sum(), 0);
            stream.read_exact(&mut bytes).map_err(BlockError::Local)?;
            self.write(window.clone(), Source::Window(window.start, &bytes))?;
        }
        Ok(())
    }

    fn write(&self, blocks: Range<u32>, source: Source) -> Result<(), BlockError> {
        let (map, writing) = (self.map(), Writing { source, error: Mutex::default() });
        let own =
            |holder: &BlockHolder| blocks.clone().filter(|block| holder.blocks.contains(*block)).collect();
        in_parallel(map.holders.iter().map(|holder| (holder, own(holder))).collect(), |holder, mut left| {
            let mut failures = 0;
            while !left.is_empty() && lock(&writing.error).is_none() {
                let before = left.len();
                let written =
                    self.talk(holder, |channel| self.write_to(&map, (holder, channel), &mut left, &writing));
                failures = if left.len() < before { 1 } else { failures + 1 };
                if let Some(error) = written.err().filter(|_| failures >= MOST_FAILURES) {
                    let cause = format!("{} did not take its blocks: {}", holder.peer.node, describe(&error));
                    lock(&writing.error).get_or_insert(BlockError::Nodes(cause));
                }
            }
            Ok(())
        })?;
        lock(&writing.error).take().map_or(Ok(()), Err)
    }

    /// Takes the blocks that the node has accepted off the front of `left`.
    fn write_to(
        &self,
        map: &BlockMap,
        (holder, channel): (&BlockHolder, &mut Channel),
        left: &mut &[u32],
        writing: &Writing,
    ) -> io::Result<()> {
        let mut buffer = Vec::new();
        for request in left.chunks(BLOCKS_PER_REQUEST) {
            channel.send(&BlockRequest::Write(request.into()))?;
            for &block in request {
                let length = block_length(map.size, block);
                let bytes = match writing.source {
                    Source::Window(first, bytes) => {
                        &bytes[(block - first) as usize * BLOCK_BYTES..][..length]
                    }
                    Source::File(file) => {
                        buffer.resize(length, 0);
                        if let Err(error) = file.read_exact_at(&mut buffer, block_offset(block)) {
                            lock(&writing.error).get_or_insert(BlockError::Local(error));
                        }
                        &buffer
                    }
                };
                if lock(&writing.error).is_some() {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                Checksum::of(map.dataset, block, bytes).send(channel)?;
                match writing.source {
                    // This saves a copy. If the file has changed since it was read, the node refuses the block.
                    Source::File(file) if !channel.is_encrypted() => {
                        channel.send_file(file, block_offset(block), length as u64)?;
                    }
                    _ => channel.write_all(bytes)?,
                }
                self.count(holder, length);
            }
            channel.receive::<Result<(), String>>()?.map_err(io::Error::other)?;
            *left = &left[request.len()..];
        }
        Ok(())
    }
}
