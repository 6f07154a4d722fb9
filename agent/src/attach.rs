//! Hands a caller's open files to its task, so that a local `exec` is transparent.
//!
//! The caller listens on an abstract socket. To each launcher that connects it sends the number of files,
//! then each file with the number that it is to have in the task. The connection then stays open, and its
//! end tells the launcher that the caller is gone. On it the launcher sends counts of the bytes that the task's
//! processes wrote, and [`END_OF_WRITES`] after the last if the task ran out of memory.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sendmsg, sockopt,
};
use uuid::Uuid;

/// Open files, each with the descriptor number that it is to have in the task.
pub type Files = Vec<(RawFd, OwnedFd)>;

pub const END_OF_WRITES: u64 = u64::MAX;

/// The caller's end of the socket.
#[derive(Debug)]
pub struct Host {
    name: String,
    listener: UnixListener,
}

impl Host {
    pub fn bind() -> io::Result<Self> {
        let name = format!("highwater-exec-{}", Uuid::new_v4().simple());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        Ok(Self { name, listener })
    }

    /// Returns the value for [`Caller::attach`](highwater_common::link::Caller::attach).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Hands `files` to each attempt, on a thread that lasts as long as the process, and yields each attempt's
    /// connection. Dropping a connection, or the receiver, ends the attempt.
    pub fn serve(self, files: Files) -> Receiver<UnixStream> {
        let (connected, connections) = channel();
        thread::spawn(move || {
            for stream in self.listener.incoming().map_while(Result::ok) {
                if check_peer(&stream).and_then(|()| send(&stream, &files)).is_ok() {
                    _ = connected.send(stream);
                }
            }
        });
        connections
    }
}

/// An abstract socket has no permissions, so each end checks the other.
fn check_peer(stream: &UnixStream) -> io::Result<()> {
    if getsockopt(stream, sockopt::PeerCredentials)?.uid() == nix::unistd::geteuid().as_raw() {
        Ok(())
    } else {
        Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"))
    }
}

fn send(mut stream: &UnixStream, files: &Files) -> io::Result<()> {
    stream.write_all(&(files.len() as u64).to_le_bytes())?;
    for (number, file) in files {
        sendmsg::<()>(
            stream.as_raw_fd(),
            &[IoSlice::new(&number.to_le_bytes())],
            &[ControlMessage::ScmRights(&[file.as_raw_fd()])],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
    }
    Ok(())
}

/// Fetches the caller's files for the launcher. This waits for as long as the caller is stopped, so it belongs on a
/// worker thread.
pub(crate) fn fetch(name: &str) -> io::Result<(UnixStream, Files)> {
    let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    check_peer(&stream)?;
    let mut count = [0; 8];
    stream.read_exact(&mut count)?;
    let files = (0..u64::from_le_bytes(count)).map(|_| receive(&stream)).collect::<io::Result<_>>()?;
    Ok((stream, files))
}

fn receive(stream: &UnixStream) -> io::Result<(RawFd, OwnedFd)> {
    let mut number = [0; 4];
    let mut control = nix::cmsg_space!(RawFd);
    let mut parts = [IoSliceMut::new(&mut number)];
    let message =
        recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let mut files = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(received) = control {
            // SAFETY: the kernel has just opened these descriptors for this process, and nothing else has them.
            files.extend(received.into_iter().map(|file| unsafe { OwnedFd::from_raw_fd(file) }));
        }
    }
    match (message.bytes, files.pop()) {
        (4, Some(file)) => Ok((RawFd::from_le_bytes(number), file)),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn every_attempt_gets_the_callers_files_under_their_numbers() {
        let (mut reader, writer) = io::pipe().unwrap();
        let host = Host::bind().unwrap();
        let name = host.name().to_owned();
        let _connections = host.serve(vec![(0, File::open("/dev/null").unwrap().into()), (7, writer.into())]);
        for message in [b"one", b"two"] {
            let (_connection, mut files) = fetch(&name).unwrap();
            assert_eq!(files.iter().map(|(number, _)| *number).collect::<Vec<_>>(), [0, 7]);
            File::from(files.pop().unwrap().1).write_all(message).unwrap();
            let mut received = [0; 3];
            reader.read_exact(&mut received).unwrap();
            assert_eq!(&received, message);
        }
    }
}
