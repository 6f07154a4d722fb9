//! Reads blocks from whichever nodes have them. A block that one node fails to deliver is asked of another.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Mutex;

use highwater_common::datasets::{BLOCK_BYTES, BlockSet, block_length};
use highwater_common::link::{BlockHolder, BlockMap};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use super::block_file::BlockFile;
use super::client::{
    BLOCKS_PER_REQUEST, BlockClient, BlockError, MOST_FAILURES, describe, in_parallel, lock, windows,
};
use super::protocol::{BlockRequest, Checksum};
use crate::channel::Channel;

/// Takes a block that has been checked. Several threads call it at once.
type Sink<'a> = &'a (dyn Fn(u32, &[u8]) -> io::Result<()> + Sync);

/// What the threads of one read share.
struct Reading<'a> {
    sink: Sink<'a>,
    delivered: Mutex<BlockSet>,
    sink_error: Mutex<Option<io::Error>>,
}

impl BlockClient {
    /// Passes each of these blocks to `sink` exactly once, in any order, or fails.
    pub fn read(&self, blocks: &BlockSet, sink: Sink) -> Result<(), BlockError> {
        let reading = Reading { sink, delivered: Mutex::default(), sink_error: Mutex::default() };
        loop {
            let (map, left) = (self.map(), blocks.without(&lock(&reading.delivered)));
            if let Some(error) = lock(&reading.sink_error).take() {
                return Err(BlockError::Local(error));
            } else if left.is_empty() {
                return Ok(());
            }
            in_parallel(self.divide(&map, &left)?, |holder, blocks| {
                if let Err(error) =
                    self.talk(holder, |channel| self.read_from(&map, (holder, channel), blocks, &reading))
                {
                    self.troubles(holder, |troubles| {
                        troubles.failures += 1;
                        troubles.latest = describe(&error);
                    });
                }
                Ok(())
            })?;
        }
    }

    /// Gives an empty file its length, and on a disk its space too. That is faster than growing it, and a full disk
    /// shows at once.
    pub fn prepare_file<'a>(&self, file: &'a File) -> io::Result<BlockFile<'a>> {
        let size = self.map().size.0;
        let is_on_disk = fstatfs(file).is_ok_and(|found| found.filesystem_type() != TMPFS_MAGIC);
        if let Some(length) = size.try_into().ok().filter(|_| is_on_disk)
            && let Err(full @ (Errno::ENOSPC | Errno::EDQUOT)) =
                fallocate(file, FallocateFlags::empty(), 0, length)
        {
            return Err(full.into());
        }
        file.set_len(size).map(|()| BlockFile::new(file))
    }

    /// Writes the whole dataset to a stream, in order. Only blocks that have been checked are written.
    pub fn read_to_stream(&self, stream: &mut impl Write) -> Result<(), BlockError> {
        let spares = Mutex::new(Vec::<Vec<u8>>::new());
        for window in windows(self.map().size) {
            let arrived = Mutex::new(BTreeMap::new());
            self.read(&window.collect(), &|block, bytes| {
                let mut copy = lock(&spares).pop().unwrap_or_default();
                bytes.clone_into(&mut copy);
                lock(&arrived).insert(block, copy);
                Ok(())
            })?;
            for bytes in std::mem::take(&mut *lock(&arrived)).into_values() {
                stream.write_all(&bytes).map_err(BlockError::Local)?;
                lock(&spares).push(bytes);
            }
        }
        stream.flush().map_err(BlockError::Local)
    }

    /// Gives each block to the holder that has failed least, and then to the one with the least to do.
    fn divide<'a>(
        &self,
        map: &'a BlockMap,
        blocks: &BlockSet,
    ) -> Result<Vec<(&'a BlockHolder, Vec<u32>)>, BlockError> {
        let mut parts: Vec<_> = map
            .holders
            .iter()
            .map(|holder| (holder, self.troubles(holder, |it| it.clone()), Vec::new()))
            .collect();
        for block in blocks.iter() {
            let able = parts.iter_mut().filter(|(holder, troubles, _)| {
                holder.blocks.contains(block)
                    && !troubles.lacks.contains(block)
                    && troubles.failures < MOST_FAILURES
            });
            if let Some((_, _, own)) = able.min_by_key(|(_, troubles, own)| (troubles.failures, own.len())) {
                own.push(block);
                continue;
            }
            let tried = parts.iter().filter(|(holder, ..)| holder.blocks.contains(block));
            let causes: Vec<String> = tried
                .map(|(holder, troubles, _)| format!("{}: {}", holder.peer.node, troubles.latest))
                .collect();
            return Err(BlockError::Nodes(if causes.is_empty() {
                format!("no node that is up has block {block}")
            } else {
                format!("no node delivered block {block} ({})", causes.join("; "))
            }));
        }
        Ok(parts.into_iter().map(|(holder, _, own)| (holder, own)).collect())
    }

    fn read_from(
        &self,
        map: &BlockMap,
        (holder, channel): (&BlockHolder, &mut Channel),
        blocks: &[u32],
        reading: &Reading,
    ) -> io::Result<()> {
        let (mut buffer, mut damaged) = (vec![0; BLOCK_BYTES], Vec::new());
        for request in blocks.chunks(BLOCKS_PER_REQUEST) {
            channel.send(&BlockRequest::Read(request.into()))?;
            for &block in request {
                let checksum = Checksum::receive(channel)?;
                if checksum == Checksum::ABSENT {
                    self.troubles(holder, |troubles| {
                        troubles.lacks.insert(block);
                        troubles.latest = "it has lost the block, or has found it damaged".into();
                    });
                    continue;
                }
                let bytes = &mut buffer[..block_length(map.size, block)];
                channel.read_exact(bytes)?;
                if Checksum::of(map.dataset, block, bytes) != checksum {
                    damaged.push(block);
                    continue;
                }
                if let Err(error) = (reading.sink)(block, bytes) {
                    lock(&reading.sink_error).get_or_insert(error);
                }
                if lock(&reading.sink_error).is_some() {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                lock(&reading.delivered).insert(block);
                self.count(holder, bytes.len());
                self.troubles(holder, |troubles| troubles.failures = 0);
            }
            if !damaged.is_empty() {
                channel.send(&BlockRequest::Check(damaged))?;
                channel.receive::<()>()?;
                return Err(io::Error::other("a block did not match its checksum"));
            }
        }
        Ok(())
    }
}
