//! Answers a client that has a grant to read or to write the node's blocks of a dataset.

use std::io::{self, Read};

use highwater_common::datasets::{BLOCK_BYTES, BlockSet, block_length, block_offset};
use highwater_peers::Channel;
use highwater_peers::datasets::{BlockRequest, Checksum};
use uuid::Uuid;

use super::files::Blocks;
use super::keeper::Keeper;

fn not_granted() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "the grant does not allow this request")
}

impl Keeper {
    pub fn serve_reads(&self, dataset: Uuid, channel: &mut Channel) -> io::Result<()> {
        let blocks = Blocks::open(&self.paths, dataset).inspect_err(|_| self.look_at(dataset)).ok();
        loop {
            match channel.receive()? {
                BlockRequest::Read(wanted) => {
                    wanted
                        .into_iter()
                        .try_for_each(|block| self.send_block(blocks.as_ref(), block, channel))?;
                }
                BlockRequest::Check(suspects) => {
                    if let Some(blocks) = &blocks {
                        blocks.check(suspects);
                    }
                    self.look_at(dataset);
                    channel.send(&())?;
                }
                BlockRequest::Write(_) => return Err(not_granted()),
                BlockRequest::End => return Ok(()),
            }
        }
    }

    fn send_block(&self, blocks: Option<&Blocks>, block: u32, channel: &mut Channel) -> io::Result<()> {
        let checksum = blocks.map_or(Checksum::ABSENT, |blocks| blocks.checksum(block));
        checksum.send(channel)?;
        let Some(blocks) = blocks.filter(|_| checksum != Checksum::ABSENT) else { return Ok(()) };
        let length = block_length(blocks.size, block) as u64;
        channel.send_file(&blocks.data, block_offset(block), length).inspect_err(|_| {
            // The file may have been cut short.
            blocks.check([block]);
            self.look_at(blocks.dataset);
        })
    }

    pub fn serve_writes(&self, dataset: Uuid, channel: &mut Channel) -> io::Result<()> {
        let room = self.state().holdings.get(dataset).map(|holding| holding.room.clone()).unwrap_or_default();
        let blocks = Blocks::open_for_writing(&self.paths, dataset)?;
        let served = self.take_blocks(&blocks, &room, channel);
        self.look_at(dataset);
        served
    }

    fn take_blocks(&self, blocks: &Blocks, room: &BlockSet, channel: &mut Channel) -> io::Result<()> {
        let mut buffer = vec![0; BLOCK_BYTES];
        loop {
            let sent = match channel.receive()? {
                BlockRequest::Write(sent) if sent.iter().all(|block| room.contains(*block)) => sent,
                BlockRequest::End => return Ok(()),
                _ => return Err(not_granted()),
            };
            // After a fault the rest of the request is still read, so that the client gets to hear of the fault.
            let mut outcome = Ok(());
            for block in sent {
                let (checksum, bytes) =
                    (Checksum::receive(channel)?, &mut buffer[..block_length(blocks.size, block)]);
                channel.read_exact(bytes)?;
                outcome = outcome.and_then(|()| {
                    if Checksum::of(blocks.dataset, block, bytes) != checksum {
                        return Err(format!("block {block} did not match its checksum"));
                    }
                    self.add_block(blocks, block, bytes, checksum).map_err(|error| error.to_string())
                });
            }
            channel.send(&outcome)?;
        }
    }

    /// A file that has been removed would go on taking memory, for which nothing is reserved any more.
    pub(super) fn add_block(
        &self,
        blocks: &Blocks,
        block: u32,
        bytes: &[u8],
        checksum: Checksum,
    ) -> io::Result<()> {
        if !self.state().holdings.get(blocks.dataset).is_some_and(|holding| holding.room.contains(block)) {
            return Err(io::Error::other("the dataset has been given up"));
        }
        blocks.add(block, bytes, checksum)
    }
}
