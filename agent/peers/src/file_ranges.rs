//! Moves a range of a file to or from a connection. On a plain socket the kernel does that without a copy in this
//! process.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use nix::sys::sendfile::sendfile64;

use crate::encrypted::BATCH_BYTES;
use crate::socket::{Socket, hung_up};

/// The most that one call to `splice` moves. It is the largest pipe that any user may have by default.
const PIPE_BYTES: i32 = 1 << 20;
/// Below this, making a pipe costs more than copying.
const LEAST_SPLICED_BYTES: u64 = 64 << 10;
const MOST_SENT_BYTES: usize = 1 << 30;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct FileError(io::Error);

/// Returns true if an error of `send_file` or `receive_file` comes from the file, and not from the connection.
pub fn is_file_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<FileError>())
}

fn in_file(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), FileError(error))
}

fn too_short() -> io::Error {
    in_file(io::Error::new(ErrorKind::UnexpectedEof, "the file is shorter than it should be"))
}

/// Returns the length of a range, or `most` if that is less.
pub fn length_up_to(range: &Range<u64>, most: usize) -> usize {
    usize::try_from(range.end - range.start).map_or(most, |length| length.min(most))
}

fn position(range: &Range<u64>) -> io::Result<i64> {
    i64::try_from(range.start).map_err(|_| in_file(ErrorKind::FileTooLarge.into()))
}

pub fn send_by_copying(file: &File, mut range: Range<u64>, sink: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; length_up_to(&range, BATCH_BYTES)];
    while !range.is_empty() {
        let batch = &mut buffer[..length_up_to(&range, BATCH_BYTES)];
        file.read_exact_at(batch, range.start).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => too_short(),
            _ => in_file(error),
        })?;
        sink.write_all(batch)?;
        range.start += batch.len() as u64;
    }
    Ok(())
}

pub fn receive_by_copying(source: &mut impl Read, file: &File, mut range: Range<u64>) -> io::Result<()> {
    let mut buffer = vec![0; length_up_to(&range, BATCH_BYTES)];
    while !range.is_empty() {
        let count = source.read(&mut buffer[..length_up_to(&range, BATCH_BYTES)])?;
        if count == 0 {
            return Err(hung_up());
        }
        file.write_all_at(&buffer[..count], range.start).map_err(in_file)?;
        range.start += count as u64;
    }
    Ok(())
}

pub fn send_in_kernel(file: &File, mut range: Range<u64>, socket: &mut Socket) -> io::Result<()> {
    while !range.is_empty() {
        let most = length_up_to(&range, MOST_SENT_BYTES);
        match sendfile64(&*socket, file, Some(&mut position(&range)?), most) {
            Ok(0) => return Err(too_short()),
            Ok(count) => range.start += count as u64,
            Err(Errno::EINTR) => {}
            Err(cause @ (Errno::EAGAIN | Errno::EPIPE | Errno::ECONNRESET | Errno::ETIMEDOUT)) => {
                return Err(socket.explain(cause.into()));
            }
            // Copying works on every file system, and shows whether the file or the socket is at fault.
            Err(_) => return send_by_copying(file, range, socket),
        }
    }
    Ok(())
}

pub fn receive_in_kernel(socket: &mut Socket, file: &File, mut range: Range<u64>) -> io::Result<()> {
    let pipe = (range.end - range.start >= LEAST_SPLICED_BYTES).then(io::pipe);
    let Some(Ok((mut outlet, inlet))) = pipe else { return receive_by_copying(socket, file, range) };
    _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    while !range.is_empty() {
        let most = length_up_to(&range, PIPE_BYTES.unsigned_abs() as usize);
        let mut in_pipe = match splice(&*socket, None, &inlet, None, most, SpliceFFlags::empty()) {
            Ok(0) => return Err(hung_up()),
            Ok(count) => range.start..range.start + count as u64,
            Err(Errno::EINTR) => continue,
            Err(Errno::EINVAL | Errno::ENOSYS) => return receive_by_copying(socket, file, range),
            Err(cause) => return Err(socket.explain(cause.into())),
        };
        range.start = in_pipe.end;
        while !in_pipe.is_empty() {
            let (mut offset, count) = (position(&in_pipe)?, length_up_to(&in_pipe, most));
            match splice(&outlet, None, file, Some(&mut offset), count, SpliceFFlags::empty()) {
                Ok(count @ 1..) => in_pipe.start += count as u64,
                // Copying works on every file system, or else fails for the real cause.
                _ => {
                    receive_by_copying(&mut outlet, file, in_pipe)?;
                    return receive_by_copying(socket, file, range);
                }
            }
        }
    }
    Ok(())
}
