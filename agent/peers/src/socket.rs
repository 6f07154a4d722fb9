//! A blocking socket on which no call waits for ever.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{setsockopt, sockopt};

/// How long a call may wait without any progress, unless its caller chooses otherwise.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// With these, the kernel notices within 25 s that a silent peer's machine has gone.
const KEEPALIVE_AFTER_SECONDS: u32 = 10;
const KEEPALIVE_EVERY_SECONDS: u32 = 5;
const KEEPALIVE_TRIES: u32 = 3;

#[derive(Debug)]
enum Stream {
    Tcp(TcpStream),
    /// A socket in a local server's state directory, or this process's end of a tunnel.
    Unix(UnixStream),
}

#[derive(Debug)]
pub struct Socket {
    stream: Stream,
    patience: Duration,
    /// While this is set, all reads together must end by then, however steadily bytes trickle in.
    deadline: Option<Instant>,
}

/// Ends a channel from another thread.
#[derive(Debug)]
pub struct Breaker(Stream);

impl Breaker {
    /// Makes every call on the channel fail or see its end, including one that is waiting.
    pub fn cut(&self) {
        _ = match &self.0 {
            Stream::Tcp(stream) => stream.shutdown(Shutdown::Both),
            Stream::Unix(stream) => stream.shutdown(Shutdown::Both),
        };
    }
}

impl Socket {
    pub fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        setsockopt(&stream, sockopt::KeepAlive, &true)?;
        setsockopt(&stream, sockopt::TcpKeepIdle, &KEEPALIVE_AFTER_SECONDS)?;
        setsockopt(&stream, sockopt::TcpKeepInterval, &KEEPALIVE_EVERY_SECONDS)?;
        setsockopt(&stream, sockopt::TcpKeepCount, &KEEPALIVE_TRIES)?;
        Self::new(Stream::Tcp(stream))
    }

    pub fn unix(stream: UnixStream) -> io::Result<Self> {
        // The default buffer is so small that the two ends would mostly wait for each other.
        _ = setsockopt(&stream, sockopt::SndBuf, &(1 << 20));
        Self::new(Stream::Unix(stream))
    }

    fn new(stream: Stream) -> io::Result<Self> {
        let socket = Self { stream, patience: PATIENCE, deadline: None };
        socket.set_timeouts(PATIENCE)?;
        Ok(socket)
    }

    fn set_timeouts(&self, time: Duration) -> io::Result<()> {
        // A timeout of zero would stand for none.
        let time = Some(time.max(Duration::from_millis(1)));
        match &self.stream {
            Stream::Tcp(stream) => stream.set_read_timeout(time).and(stream.set_write_timeout(time)),
            Stream::Unix(stream) => stream.set_read_timeout(time).and(stream.set_write_timeout(time)),
        }
    }

    /// Sets how long each call may wait, and lifts any deadline.
    pub fn set_patience(&mut self, patience: Duration) -> io::Result<()> {
        if self.deadline.take().is_some() || patience != self.patience {
            self.patience = patience;
            self.set_timeouts(patience)?;
        }
        Ok(())
    }

    /// Gives all reads from now on this much time together.
    pub fn set_deadline(&mut self, time: Duration) {
        self.patience = time;
        self.deadline = Some(Instant::now() + time);
    }

    /// Returns true for a TCP connection that never leaves this machine.
    pub fn is_loopback(&self) -> bool {
        let Stream::Tcp(stream) = &self.stream else { return false };
        [stream.local_addr(), stream.peer_addr()]
            .iter()
            .all(|end| end.as_ref().is_ok_and(|address| address.ip().to_canonical().is_loopback()))
    }

    /// Returns true if the other end has neither sent anything nor hung up.
    pub fn is_quiet(&self) -> bool {
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
    }

    pub fn breaker(&self) -> io::Result<Breaker> {
        Ok(Breaker(match &self.stream {
            Stream::Tcp(stream) => Stream::Tcp(stream.try_clone()?),
            Stream::Unix(stream) => Stream::Unix(stream.try_clone()?),
        }))
    }

    /// The kernel reports a timeout as "resource temporarily unavailable". This says what happened.
    pub fn explain(&self, error: io::Error) -> io::Error {
        if error.kind() != ErrorKind::WouldBlock {
            return error;
        }
        let seconds = self.patience.as_secs_f64();
        io::Error::new(ErrorKind::TimedOut, format!("the other end has stalled for {seconds} s"))
    }

    fn call<T>(&self, mut call: impl FnMut(&Stream) -> io::Result<T>) -> io::Result<T> {
        loop {
            match call(&self.stream) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome.map_err(|error| self.explain(error)),
            }
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.stream {
            Stream::Tcp(stream) => stream.as_fd(),
            Stream::Unix(stream) => stream.as_fd(),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(deadline) = self.deadline {
            let left = deadline.checked_duration_since(Instant::now());
            self.set_timeouts(left.ok_or_else(|| self.explain(ErrorKind::WouldBlock.into()))?)?;
        }
        self.call(|stream| match stream {
            Stream::Tcp(stream) => (&*stream).read(buffer),
            Stream::Unix(stream) => (&*stream).read(buffer),
        })
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.call(|stream| match stream {
            Stream::Tcp(stream) => (&*stream).write(bytes),
            Stream::Unix(stream) => (&*stream).write(bytes),
        })
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.call(|stream| match stream {
            Stream::Tcp(stream) => (&*stream).write_vectored(slices),
            Stream::Unix(stream) => (&*stream).write_vectored(slices),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The error for a connection that ends before all that was promised has arrived.
pub fn hung_up() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the other end hung up")
}

/// Calls `open` with a path to the same place that fits the 108 bytes of a socket's address.
pub fn with_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    open(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}
