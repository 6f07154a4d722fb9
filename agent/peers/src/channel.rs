//! A connection to or from a node, which carries one grant after another.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use highwater_common::content::Digest;
use highwater_common::link::Grant;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::encrypted::Encrypted;
use crate::file_ranges::{
    length_up_to, receive_by_copying, receive_in_kernel, send_by_copying, send_in_kernel,
};
use crate::socket::{Breaker, PATIENCE, Socket, hung_up};

const LARGEST_MESSAGE: usize = 1 << 20;
/// A message is its length in this many bytes, and then its JSON.
const LENGTH_BYTES: usize = size_of::<u32>();

/// A node's answer to a grant.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Accepted,
    Refused,
}

pub enum Transport {
    Plain(BufReader<Socket>),
    Encrypted(Box<Encrypted>),
}

/// Whatever is written is sent at once. No call waits longer than the channel's patience without progress.
pub struct Channel {
    pub(crate) transport: Transport,
    pub(crate) is_relayed: bool,
    /// The certificate of the node at the other end, once that node has accepted a grant. Only such a channel can be
    /// used again.
    pub(crate) accepted_by: Option<Digest>,
    /// The certificate of the node that was called. It is `None` at the node's own end.
    pub(crate) called: Option<Digest>,
}

impl Channel {
    pub(crate) fn new(transport: Transport) -> Self {
        Self { transport, is_relayed: false, accepted_by: None, called: None }
    }

    pub(crate) fn plain(socket: Socket) -> Self {
        Self::new(Transport::Plain(BufReader::new(socket)))
    }

    /// Returns two channels that are joined to each other within this process.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (first, second) = UnixStream::pair()?;
        Ok((Self::plain(Socket::unix(first)?), Self::plain(Socket::unix(second)?)))
    }

    pub(crate) fn socket(&self) -> &BufReader<Socket> {
        match &self.transport {
            Transport::Plain(socket) => socket,
            Transport::Encrypted(stream) => &stream.socket,
        }
    }

    pub(crate) fn socket_mut(&mut self) -> &mut Socket {
        match &mut self.transport {
            Transport::Plain(socket) => socket.get_mut(),
            Transport::Encrypted(stream) => stream.socket.get_mut(),
        }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.transport, Transport::Encrypted(_))
    }

    /// Returns true if the channel goes through the coordinator.
    pub fn is_relayed(&self) -> bool {
        self.is_relayed
    }

    /// Sets how long a call may wait without progress. Each grant starts with a minute.
    pub fn set_patience(&mut self, patience: Duration) -> io::Result<()> {
        self.socket_mut().set_patience(patience)
    }

    pub fn breaker(&self) -> io::Result<Breaker> {
        self.socket().get_ref().breaker()
    }

    /// Shows the node a grant. If the node refuses it, the error is of the kind `PermissionDenied`.
    pub fn ask(&mut self, grant: &Grant) -> io::Result<()> {
        self.accepted_by = None;
        self.set_patience(PATIENCE)?;
        self.send(grant)?;
        match self.receive()? {
            Answer::Accepted => {
                self.accepted_by = self.called;
                Ok(())
            }
            Answer::Refused => Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "the node refused the grant, which has expired or is not valid there",
            )),
        }
    }

    /// Sends a message whose JSON has at most 1 MiB.
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut frame = vec![0; LENGTH_BYTES];
        serde_json::to_writer(&mut frame, message)?;
        let length = frame.len() - LENGTH_BYTES;
        let fitting = u32::try_from(length).ok().filter(|_| length <= LARGEST_MESSAGE);
        let prefix = fitting.ok_or_else(|| too_large(length, LARGEST_MESSAGE))?.to_be_bytes();
        frame[..LENGTH_BYTES].copy_from_slice(&prefix);
        self.write_all(&frame)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_up_to(LARGEST_MESSAGE)
    }

    pub(crate) fn receive_up_to<T: DeserializeOwned>(&mut self, most_bytes: usize) -> io::Result<T> {
        let mut prefix = [0; LENGTH_BYTES];
        self.read_exact(&mut prefix)?;
        let length = u32::from_be_bytes(prefix) as usize;
        if length > most_bytes {
            return Err(too_large(length, most_bytes));
        }
        let mut json = vec![0; length];
        self.read_exact(&mut json)?;
        serde_json::from_slice(&json).map_err(|error| {
            io::Error::new(ErrorKind::InvalidData, format!("a message cannot be understood: {error}"))
        })
    }

    /// Sends exactly `length` bytes of a file, or fails. The file's own position does not move.
    pub fn send_file(&mut self, file: &File, offset: u64, length: u64) -> io::Result<()> {
        let range = range(offset, length)?;
        match &mut self.transport {
            Transport::Plain(socket) => send_in_kernel(file, range, socket.get_mut()),
            Transport::Encrypted(stream) => send_by_copying(file, range, stream),
        }
    }

    /// Writes exactly `length` bytes into a file, or fails. The file's own position does not move.
    pub fn receive_file(&mut self, file: &File, offset: u64, length: u64) -> io::Result<()> {
        let range = range(offset, length)?;
        match &mut self.transport {
            Transport::Plain(socket) => {
                let buffered_end = offset + length_up_to(&range, socket.buffer().len()) as u64;
                receive_by_copying(socket, file, offset..buffered_end)?;
                receive_in_kernel(socket.get_mut(), file, buffered_end..range.end)
            }
            Transport::Encrypted(stream) => receive_by_copying(stream, file, range),
        }
    }
}

fn range(offset: u64, length: u64) -> io::Result<Range<u64>> {
    Ok(offset..offset.checked_add(length).ok_or(ErrorKind::InvalidInput)?)
}

fn too_large(length: usize, most: usize) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("a message has {length} bytes, and may have {most}"))
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.transport {
            Transport::Plain(socket) => socket.read(buffer),
            Transport::Encrypted(stream) => stream.read(buffer),
        }
    }

    /// This differs from the default only in the words of its error.
    fn read_exact(&mut self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.read(buffer)? {
                0 => return Err(hung_up()),
                count => buffer = &mut buffer[count..],
            }
        }
        Ok(())
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.transport {
            Transport::Plain(socket) => socket.get_mut().write(bytes),
            Transport::Encrypted(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl std::fmt::Debug for Channel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Channel").field(self.socket().get_ref()).finish()
    }
}
