//! Decides whether a local command that ran out of memory can be run again with no visible side effect.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use highwater_agent::attach::{END_OF_WRITES, Host};
use highwater_common::link::Caller;

use super::snapshot::Snapshot;
use super::streams::Handover;

/// The launcher sends all its counts of bytes written before an attempt's end is known. So this timeout expires only
/// if the launcher has hung.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a command is not run again.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "it may have read input or written output, so it is not run again. It gets more memory next time"
    )]
    Streams,
    #[error("it had written to files or pipes, {ADVICE}")]
    Wrote,
    #[error("{} has changed since it started, {ADVICE}", .0.display())]
    Changed(PathBuf),
    #[error("there is no telling what it wrote, {ADVICE}")]
    Unknown,
}

const ADVICE: &str = "so it is not run again. It gets more memory next time. If it overwrites all its files, as a \
    compiler does, `exec --overwrites` runs it again at once";

/// The link between this process and a local command that uses its open files.
pub struct Attachment {
    handover: Handover,
    /// Receives one connection from the launcher for each attempt.
    connections: Receiver<UnixStream>,
    /// The state of the command's files before it ran. It is `None` under `--overwrites`.
    before: Option<Snapshot>,
}

impl Attachment {
    /// Offers this process's open files to the command, and notes in `caller` the socket that serves them.
    pub fn offer(
        caller: &mut Caller,
        command: &[OsString],
        inputs: &[String],
        overwrites: bool,
    ) -> io::Result<Self> {
        let (host, (handover, files)) = (Host::bind()?, Handover::prepare()?);
        caller.attach = Some(host.name().into());
        let before = (!overwrites).then(|| Snapshot::take(command, inputs));
        Ok(Self { handover, connections: host.serve(files), before })
    }

    /// Checks that the attempt which has just ended left nothing behind. If all that it wrote is in new files that
    /// its command line names, this removes those files.
    pub fn prepare_rerun(&self) -> Result<(), Obstacle> {
        if self.handover.was_used() {
            return Err(Obstacle::Streams);
        }
        let Some(before) = &self.before else { return Ok(()) };
        let connection = self.connections.try_iter().last().ok_or(Obstacle::Unknown)?;
        let written = bytes_written(connection).map_err(|_| Obstacle::Unknown)?;
        if let Some(path) = before.first_changed() {
            return Err(Obstacle::Changed(path));
        }
        let new_files = before.new_files();
        if new_files.iter().map(|(_, size)| size).sum::<u64>() != written {
            return Err(Obstacle::Wrote);
        }
        for (path, _) in new_files {
            if std::fs::remove_file(&path).is_err() {
                return Err(Obstacle::Changed(path));
            }
        }
        Ok(())
    }

    /// Passes on the last of the output of a command that has ended.
    pub fn finish(self) {
        self.handover.finish();
    }
}

/// Returns the number of bytes that all the processes of an attempt wrote, to files and pipes alike.
fn bytes_written(mut launcher: UnixStream) -> io::Result<u64> {
    launcher.set_read_timeout(Some(READ_TIMEOUT))?;
    let (mut total, mut message) = (0_u64, [0; 8]);
    loop {
        launcher.read_exact(&mut message)?;
        match u64::from_le_bytes(message) {
            END_OF_WRITES => return Ok(total),
            count => total = total.saturating_add(count),
        }
    }
}
