//! How a connection begins.
//!
//! Every connection starts with a TLS handshake, so that a caller never shows a grant or sends data to a program that
//! has merely taken a node's port. Each end then says in one byte whether the connection stays within its machine. If
//! both say so, it goes on without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use highwater_common::content::Digest;

use crate::certificate::{Certificate, session_with};
use crate::channel::{Channel, Transport};
use crate::encrypted::Encrypted;
use crate::socket::{PATIENCE, Socket, hung_up};

/// A caller has this long for the handshake and its first grant together. It gives the node as long to answer.
pub const GREETING_TIME: Duration = Duration::from_secs(10);
const STAYS_HERE: u8 = b'H';
const LEAVES_MACHINE: u8 = b'L';

/// Greets the node that has this certificate.
pub fn call(mut socket: Socket, certificate: Digest, stays_here: bool) -> io::Result<Channel> {
    socket.set_deadline(GREETING_TIME);
    let mut stream = Encrypted::handshake(session_with(certificate)?, socket)?;
    say(&mut stream, stays_here)?;
    let is_plain = hear(&mut stream)? && stays_here;
    let mut channel = open(stream, is_plain)?;
    channel.called = Some(certificate);
    channel.set_patience(PATIENCE)?;
    Ok(channel)
}

/// Answers a caller. The deadline that this sets stays in force for the first grant.
pub fn answer(mut socket: Socket, certificate: &Certificate, stays_here: bool) -> io::Result<Channel> {
    socket.set_deadline(GREETING_TIME);
    let mut stream = Encrypted::handshake(certificate.session()?, socket)?;
    let is_plain = hear(&mut stream)? && stays_here;
    say(&mut stream, stays_here)?;
    open(stream, is_plain)
}

fn say(stream: &mut Encrypted, stays_here: bool) -> io::Result<()> {
    stream.write_all(&[if stays_here { STAYS_HERE } else { LEAVES_MACHINE }])
}

fn hear(stream: &mut Encrypted) -> io::Result<bool> {
    let mut byte = [0];
    match (stream.read(&mut byte)?, byte) {
        (0, _) => Err(hung_up()),
        (_, [STAYS_HERE]) => Ok(true),
        (_, [LEAVES_MACHINE]) => Ok(false),
        _ => Err(io::Error::new(ErrorKind::InvalidData, "the other end speaks another protocol")),
    }
}

fn open(stream: Encrypted, is_plain: bool) -> io::Result<Channel> {
    Ok(if is_plain {
        Channel::plain(stream.into_socket()?)
    } else {
        Channel::new(Transport::Encrypted(Box::new(stream.widened()?)))
    })
}
