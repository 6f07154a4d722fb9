//! TLS over a blocking socket, with few system calls. By itself, rustls reads 4 KiB at a time.

use std::io::{self, BufReader, ErrorKind, Read, Write};

use crate::socket::{Socket, hung_up};

/// The most that is read from the socket, or encrypted and written to it, at once. It fits a core's cache.
pub const BATCH_BYTES: usize = 256 << 10;

pub struct Encrypted {
    session: rustls::Connection,
    pub socket: BufReader<Socket>,
}

impl Encrypted {
    /// Returns when the handshake is complete.
    pub fn handshake(mut session: rustls::Connection, socket: Socket) -> io::Result<Self> {
        session.set_buffer_limit(None);
        let mut stream = Self { session, socket: BufReader::new(socket) };
        while stream.session.is_handshaking() {
            stream.flush()?;
            if stream.decrypt_more()? == 0 {
                return Err(hung_up());
            }
        }
        stream.flush()?;
        Ok(stream)
    }

    /// Gives the stream its full buffer. A connection that never gets past the greeting does not need that.
    pub fn widened(self) -> io::Result<Self> {
        let Self { session, socket } = self;
        Ok(Self { session, socket: BufReader::with_capacity(BATCH_BYTES, drained(socket)?) })
    }

    /// Ends TLS. Both ends must have read all that the other has sent.
    pub fn into_socket(self) -> io::Result<Socket> {
        drained(self.socket)
    }

    /// Returns the number of bytes that it took from the socket or its buffer.
    fn decrypt_more(&mut self) -> io::Result<usize> {
        let count = self.session.read_tls(&mut self.socket)?;
        self.session.process_new_packets().map_err(|error| match error {
            rustls::Error::InvalidCertificate(_) => io::Error::new(
                ErrorKind::InvalidData,
                "what answers there is not that node, or its agent has restarted",
            ),
            other => io::Error::new(ErrorKind::InvalidData, format!("TLS failed: {other}")),
        })?;
        Ok(count)
    }
}

fn drained(socket: BufReader<Socket>) -> io::Result<Socket> {
    if !socket.buffer().is_empty() {
        return Err(io::Error::new(ErrorKind::InvalidData, "the other end spoke out of turn"));
    }
    Ok(socket.into_inner())
}

impl Read for Encrypted {
    /// It waits only for the first byte. An end without TLS's own goodbye counts as an end like any other, since
    /// all that is sent has a known length.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.session.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let would_wait = self.socket.buffer().is_empty();
                    if (filled > 0 && would_wait) || self.decrypt_more()? == 0 {
                        break;
                    }
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }
}

impl Write for Encrypted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.session.writer().write(&bytes[..bytes.len().min(BATCH_BYTES)])?;
        self.flush()?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            if self.session.write_tls(self.socket.get_mut())? == 0 {
                return Err(hung_up());
            }
        }
        Ok(())
    }
}
