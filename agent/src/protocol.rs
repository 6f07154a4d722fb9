//! What the agent and its launcher say to each other: one line of JSON for each message.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use highwater_common::attempt::Enforcement;
use highwater_common::datasets::BlockSet;
use highwater_common::ids::{AttemptId, NodeName, RunId};
use highwater_common::link::{Caller, Ended, Launch, OutsideLoad, Share, Usage};
use highwater_common::units::{Bytes, Cpus};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A launcher may be older than its agent. Raise this with any change that it would misread.
pub(crate) const VERSION: u32 = 1;

/// The agent's first message. It is generic so that the version can be read whatever follows.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello<S> {
    pub version: u32,
    pub settings: S,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub node: NodeName,
    pub agent: Uuid,
    pub memory: Bytes,
    #[serde(default)]
    pub cpus: Cpus,
    #[serde(default)]
    pub is_in_task: bool,
    pub attach: bool,
    #[serde(default)]
    pub devices: BTreeMap<String, Vec<String>>,
    pub task_user: Option<String>,
    pub keep_logs: Duration,
    /// The environment and umask of tasks that bring none.
    pub inherited: Caller,
    /// This and `notice` apply only to a new launcher. A running launcher keeps the values that it has.
    pub use_cgroup: bool,
    pub notice: Option<String>,
}

/// The launcher's first message.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Greeting {
    Welcome(Snapshot),
    /// `unified` is true if the memory controller is on cgroup v2, where systemd can delegate it.
    NoCgroup {
        reason: String,
        unified: bool,
    },
    WrongVersion(u32),
}

/// Everything that a launcher holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub launcher: Uuid,
    /// The launcher's [`highwater_common::link::REVISION`].
    #[serde(default)]
    pub revision: u32,
    /// The file that the launcher runs, by device and inode.
    pub program: Option<(u64, u64)>,
    pub memory: Bytes,
    #[serde(default)]
    pub outside: OutsideLoad,
    pub enforcement: Enforcement,
    pub notice: Option<String>,
    pub running: Vec<Usage>,
    pub ended: Vec<Ended>,
    /// The runs whose scratch the launcher keeps.
    #[serde(default)]
    pub scratch: Vec<RunId>,
    #[serde(default)]
    pub datasets: Vec<DatasetRoom>,
}

/// The blocks of a dataset for which the launcher has reserved memory, and has made the files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DatasetRoom {
    pub dataset: Uuid,
    pub size: Bytes,
    pub blocks: BlockSet,
    /// Why it has not made all the room that it was just asked for.
    pub refusal: Option<String>,
}

impl DatasetRoom {
    pub fn whole(dataset: Uuid, size: Bytes) -> Self {
        Self { dataset, size, blocks: BlockSet::whole(size), refusal: None }
    }
}

/// From the agent to the launcher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Start(Box<Launch>),
    Cancel(AttemptId),
    /// Cancel the attempt once it has had time for a checkpoint.
    Suspend(AttemptId),
    CheckpointEvery(AttemptId, Duration),
    /// Remove a run's scratch, as soon as no attempt uses it.
    DropScratch(RunId),
    /// Make room for a share of a dataset, or give up what it leaves out.
    KeepDataset(Share),
    /// These results are on the coordinator's disk.
    Forget(Vec<AttemptId>),
    /// End every attempt as lost.
    Leave,
}

/// From the launcher to the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// Fresh figures for some of the running attempts.
    Usage(Vec<Usage>),
    /// The memory on offer has changed.
    Memory(Bytes, OutsideLoad),
    Ended(Ended),
    /// The room of a dataset, or what its files hold, may have changed.
    Dataset(DatasetRoom),
    /// The launcher is ending its attempts, and declines new ones.
    Departing,
    /// A warning for the agent's log.
    Warning(String),
    /// A line for the agent's log at the level `debug`.
    Detail(String),
}

/// Bytes that have been received and are not yet messages.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    bytes: Vec<u8>,
    taken: usize,
}

impl Inbox {
    /// Returns the buffer to append received bytes to.
    pub fn space(&mut self) -> &mut Vec<u8> {
        self.bytes.drain(..self.taken);
        self.taken = 0;
        &mut self.bytes
    }

    /// Returns the next message, if all of it has arrived.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut rest = &self.bytes[self.taken..];
        let length = io::BufRead::skip_until(&mut rest, b'\n')?;
        let line = &self.bytes[self.taken..][..length];
        if !line.ends_with(b"\n") {
            return Ok(None);
        }
        self.taken += length;
        Ok(Some(serde_json::from_slice(line)?))
    }
}

/// Messages that the socket has not yet taken, so that neither side ever waits for the other.
#[derive(Debug, Default)]
pub(crate) struct Outbox(Vec<u8>);

impl Outbox {
    pub fn push(&mut self, message: &impl Serialize) -> io::Result<()> {
        let start = self.0.len();
        if let Err(error) = serde_json::to_writer(&mut self.0, message) {
            self.0.truncate(start);
            return Err(error.into());
        }
        self.0.push(b'\n');
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Passes on as much as `write` takes without blocking.
    pub fn flush(&mut self, mut write: impl FnMut(&[u8]) -> io::Result<usize>) -> io::Result<()> {
        while !self.0.is_empty() {
            match write(&self.0) {
                Ok(count) => drop(self.0.drain(..count)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_a_socket_that_takes_three_bytes_at_a_time() {
        let sent =
            [Event::Warning("two\nlines".into()), Event::Memory(Bytes::gib(1), OutsideLoad::default())];
        let (mut outbox, mut inbox) = (Outbox::default(), Inbox::default());
        sent.iter().for_each(|event| outbox.push(event).unwrap());
        let mut received = Vec::new();
        while !outbox.is_empty() {
            let mut full = false;
            let write = |bytes: &[u8]| {
                if std::mem::replace(&mut full, true) {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                io::Write::write(inbox.space(), &bytes[..bytes.len().min(3)])
            };
            outbox.flush(write).unwrap();
            received.extend(inbox.take::<Event>().unwrap());
        }
        assert_eq!(received, sent);
    }
}
