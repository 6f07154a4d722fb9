//! What a client and a node say on a channel whose grant is for a dataset's blocks.

use std::io::{self, Read, Write};

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// One grant is followed by any number of these, and then by `End`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockRequest {
    /// The node sends each block's checksum and then its bytes. For a block that it lacks, it sends only
    /// [`Checksum::ABSENT`].
    Read(Vec<u32>),
    /// The client sends each block's checksum and then its bytes. The node answers with a `Result<(), String>`.
    Write(Vec<u32>),
    /// These blocks did not match their checksums when they arrived. The node gives up those that are damaged in its
    /// memory too, and answers with `()`.
    Check(Vec<u32>),
    End,
}

/// A CRC-32 of a dataset's id, a block's number and its bytes, so a block in the wrong place fails it too. It is made
/// where the block is first read, and is checked wherever the block arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum(pub [u8; Self::BYTES]);

impl Checksum {
    pub const BYTES: usize = 5;
    /// No block has this, since the first byte of a real checksum is 1.
    pub const ABSENT: Self = Self([0; Self::BYTES]);

    pub fn of(dataset: Uuid, block: u32, bytes: &[u8]) -> Self {
        let mut hasher = Hasher::new();
        for part in [dataset.as_bytes().as_slice(), &block.to_le_bytes(), bytes] {
            hasher.update(part);
        }
        let mut checksum = [1; Self::BYTES];
        checksum[1..].copy_from_slice(&hasher.finalize().to_le_bytes());
        Self(checksum)
    }

    pub fn receive(source: &mut impl Read) -> io::Result<Self> {
        let mut checksum = Self::ABSENT;
        source.read_exact(&mut checksum.0).map(|()| checksum)
    }

    pub fn send(self, sink: &mut impl Write) -> io::Result<()> {
        sink.write_all(&self.0)
    }
}
