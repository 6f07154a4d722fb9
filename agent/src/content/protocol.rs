//! What two nodes say to each other once a grant for some content has been accepted.
//!
//! The fetching node sends one [`Request`]. Each file of the answer has a mark before it, and the fetching node knows
//! its size. So any number of files cost one round trip.

use std::io::{self, ErrorKind, Read, Write};

use highwater_peers::Channel;
use serde::{Deserialize, Serialize};

use super::members::{MOST_MANIFEST_BYTES, MOST_MEMBERS};

/// The file's bytes follow.
pub const FILE_FOLLOWS: u8 = b'+';
/// The node no longer has the file, and the answer ends here.
pub const FILE_IS_GONE: u8 = b'-';

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The answer is a message with the manifest's length, and then its bytes. It is null if the node has none.
    Manifest,
    /// The positions of `count` members follow, as four bytes each. The first is wanted from `offset` on.
    Files { count: usize, offset: u64 },
}

pub fn invalid(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the other node sent {what}"))
}

/// Returns `None` if the node does not have the content.
pub fn ask_for_manifest(channel: &mut Channel) -> io::Result<Option<Vec<u8>>> {
    channel.send(&Request::Manifest)?;
    let Some(length) = channel.receive::<Option<u64>>()? else { return Ok(None) };
    let length = usize::try_from(length).ok().filter(|_| length <= MOST_MANIFEST_BYTES);
    let mut manifest = vec![0; length.ok_or_else(|| invalid("too long a manifest"))?];
    channel.read_exact(&mut manifest)?;
    Ok(Some(manifest))
}

pub fn ask_for_files(channel: &mut Channel, positions: &[usize], offset: u64) -> io::Result<()> {
    channel.send(&Request::Files { count: positions.len(), offset })?;
    let encode = |position: &usize| u32::try_from(*position).unwrap_or(u32::MAX).to_le_bytes();
    channel.write_all(&positions.iter().flat_map(encode).collect::<Vec<u8>>())
}

pub fn read_positions(channel: &mut Channel, count: usize) -> io::Result<Vec<usize>> {
    if count > MOST_MEMBERS {
        return Err(invalid("a request for too many files"));
    }
    let mut bytes = vec![0; count * size_of::<u32>()];
    channel.read_exact(&mut bytes)?;
    Ok(bytes.as_chunks().0.iter().map(|position| u32::from_le_bytes(*position) as usize).collect())
}

/// Reads the mark before a file.
pub fn is_file_coming(channel: &mut dyn Read) -> io::Result<bool> {
    let mut mark = [0];
    channel.read_exact(&mut mark)?;
    match mark[0] {
        FILE_FOLLOWS => Ok(true),
        FILE_IS_GONE => Ok(false),
        _ => Err(invalid("an answer that cannot be understood")),
    }
}
