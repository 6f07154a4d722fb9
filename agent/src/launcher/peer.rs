//! The launcher's end of its connection to an agent.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{getsockopt, sockopt};
use serde::Serialize;

use crate::protocol::{Command, Greeting, Hello, Inbox, Outbox, Settings, VERSION};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    AwaitingHello,
    Greeted,
    /// The stream stays open until it is replaced, so that an agent can wait for the launcher's exit.
    Gone,
}

pub enum Message {
    Hello(Box<Settings>),
    Command(Command),
}

#[derive(Debug)]
pub struct Peer {
    pub stream: UnixStream,
    stage: Stage,
    inbox: Inbox,
    outbox: Outbox,
    /// Whether epoll has been asked to say when the socket has room.
    pub awaits_room: bool,
}

impl Peer {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        if getsockopt(&stream, sockopt::PeerCredentials)?.uid() != nix::unistd::geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let (inbox, outbox) = Default::default();
        Ok(Self { stream, stage: Stage::AwaitingHello, inbox, outbox, awaits_room: false })
    }

    /// Waits for the agent's first message, and then makes the stream non-blocking. Returns `None` if the agent is
    /// gone or was refused.
    pub fn await_hello(&mut self) -> io::Result<Option<Settings>> {
        while self.fill(&mut [0; 4096]) {
            if let Some(Message::Hello(settings)) = self.take() {
                self.stream.set_nonblocking(true)?;
                return Ok(Some(*settings));
            }
        }
        Ok(None)
    }

    pub fn is_gone(&self) -> bool {
        self.stage == Stage::Gone
    }

    pub fn has_backlog(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Reads once, and returns true if any bytes came.
    pub fn fill(&mut self, buffer: &mut [u8]) -> bool {
        if self.is_gone() {
            return false;
        }
        match self.stream.read(buffer) {
            Ok(count @ 1..) => {
                self.inbox.space().extend(&buffer[..count]);
                return true;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.stage = Stage::Gone,
        }
        false
    }

    pub fn take(&mut self) -> Option<Message> {
        let message = match self.stage {
            Stage::AwaitingHello => self.take_hello(),
            Stage::Greeted => self.inbox.take().map(|command| command.map(Message::Command)),
            Stage::Gone => Ok(None),
        };
        message.unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "hanging up on an agent that cannot be understood: {error}");
            let _ = self.stream.shutdown(std::net::Shutdown::Both);
            self.stage = Stage::Gone;
            None
        })
    }

    fn take_hello(&mut self) -> io::Result<Option<Message>> {
        let Some(hello) = self.inbox.take::<Hello<serde_json::Value>>()? else { return Ok(None) };
        self.stage = Stage::Greeted;
        if hello.version != VERSION {
            self.send(&Greeting::WrongVersion(VERSION));
            self.flush();
            return Err(io::Error::other(format!("it speaks version {}", hello.version)));
        }
        Ok(Some(Message::Hello(serde_json::from_value(hello.settings)?)))
    }

    /// If no agent is connected, the message is dropped. The next agent gets a snapshot instead.
    pub fn send(&mut self, message: &impl Serialize) {
        if self.stage == Stage::Greeted {
            // Nothing that the launcher sends can fail to serialise.
            let _ = self.outbox.push(message);
        }
    }

    /// A broken stream is left for [`Self::fill`] to find, after the commands that are still in it.
    pub fn flush(&mut self) {
        if self.outbox.flush(|bytes| self.stream.write(bytes)).is_err() {
            self.outbox = Outbox::default();
        }
    }
}
