//! What the steps of an attempt share once they have been spawned: its output, its `TMPDIR` and its result.

use std::io::{self, PipeReader, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use highwater_common::attempt::Outcome;
use highwater_common::link::AttemptResult;

use super::steps::Ends;
use crate::logs::LogWriter;
use crate::task_user::TaskUser;

/// Enough reads to empty the largest pipe that an ordinary user can make.
const MOST_FINAL_READS: usize = 32;

/// What a result needs besides the facts of the processes.
#[derive(Debug)]
pub struct Remains {
    pub log: LogWriter,
    pub run_as: Option<TaskUser>,
}

impl Remains {
    /// Call it once the outcome is final.
    pub fn complete(&self, result: &mut AttemptResult) {
        result.log_length = self.log.length();
        result.log_tail = (result.outcome != Outcome::Succeeded).then(|| self.log.tail()).flatten();
    }
}

#[derive(Debug)]
pub struct Started {
    pub serial: u64,
    pub output: Option<PipeReader>,
    /// The connection to an attached caller.
    pub caller: Option<UnixStream>,
    pub tmpdir: Option<PathBuf>,
    pub remains: Remains,
    pub ends: Ends,
}

impl Started {
    /// Reads once, so that a flood cannot starve the others, and says whether that brought anything.
    pub fn drain(&mut self, buffer: &mut [u8]) -> bool {
        match self.output.as_mut().map(|output| output.read(buffer)) {
            Some(Ok(count @ 1..)) => {
                self.remains.log.append(&buffer[..count]);
                return true;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.output = None,
        }
        false
    }

    /// It does not wait for the pipe's end, which a process outside the attempt might hold.
    pub fn drain_waiting(&mut self, buffer: &mut [u8]) {
        let _ = (0..MOST_FINAL_READS).all(|_| self.drain(buffer));
    }
}
