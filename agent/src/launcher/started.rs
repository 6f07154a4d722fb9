//! What the steps of a started attempt share: its output, its log and their results.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use super::commands::StepCommand;
use super::job_files::ErrorFile;
use super::log_copy::LogFeed;
use super::steps::Ends;
use crate::attach::Files;
use crate::blocking::bounded;
use crate::logs::LogWriter;
use crate::task_user::{TaskUser, acting_as};

/// This many reads empty the largest pipe that an ordinary user can make.
const MOST_FINAL_READS: usize = 32;

/// The steps that have yet to be spawned, and what each of them will be given.
#[derive(Debug)]
pub struct Unspawned {
    /// Each step comes with its ends of the pipes to its neighbours.
    pub steps: VecDeque<(StepCommand, Files)>,
    pub run_as: Option<TaskUser>,
    pub scratch: Option<PathBuf>,
    pub secrets: Vec<(String, Vec<u8>)>,
    pub devices: Vec<(String, String)>,
    /// The open files of an `exec` caller.
    pub attached: Option<Files>,
    pub output: Arc<PipeWriter>,
}

#[derive(Debug)]
pub struct Started {
    pub serial: u64,
    pub output: Option<PipeReader>,
    /// The connection to an attached caller.
    pub caller: Option<UnixStream>,
    pub log: LogWriter,
    /// Leads to the file that the task's `log` names.
    pub log_feed: Option<LogFeed>,
    /// The file that a job's stderr goes to, in place of the log.
    pub error_file: Option<ErrorFile>,
    pub run_as: Option<TaskUser>,
    pub ends: Ends,
    /// Set while one of its steps is being spawned.
    pub unspawned: Option<Unspawned>,
}

impl Started {
    /// Reads the output only once, so that a flood cannot starve other attempts. Returns true if any bytes came.
    pub fn drain(&mut self, buffer: &mut [u8]) -> bool {
        match self.output.as_mut().map(|output| output.read(buffer)) {
            Some(Ok(count @ 1..)) => {
                self.log.append(&buffer[..count]);
                if let Some(feed) = &mut self.log_feed {
                    feed.send(&buffer[..count]);
                }
                return true;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.output = None,
        }
        false
    }

    /// Has the end of a job's stderr count as the end of its log, unless its file system hangs.
    pub fn read_error_file(&mut self, buffer: &mut [u8]) {
        let Some(file) = self.error_file.take() else { return };
        self.drain_waiting(buffer);
        let run_as = self.run_as.clone();
        let read = move || acting_as(run_as.as_ref(), || file.recent()).flatten().ok();
        self.log.add_to_tail(&bounded::call(bounded::TIMEOUT, read).flatten().unwrap_or_default());
    }

    /// Reads what is in the pipe. It does not wait for the pipe's end, since a process outside the attempt might hold
    /// that open.
    pub fn drain_waiting(&mut self, buffer: &mut [u8]) {
        for _ in 0..MOST_FINAL_READS {
            if !self.drain(buffer) {
                break;
            }
        }
    }
}
