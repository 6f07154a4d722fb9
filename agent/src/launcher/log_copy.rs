//! Copies an attempt's output to the file that its `log` key names.
//!
//! The file may be on a slow or hung file system, so a thread of its own writes it. When that thread falls behind, the
//! launcher stops reading the attempt's output, and the task waits as if it wrote to the file itself.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Feed, Notice, Topic};

use super::own_process;
use super::prepare::Preparation;
use super::verdict::NotStarted;
use crate::blocking::descriptors::move_high;
use crate::outputs::{Records, claim_log};
use crate::task_user::{TaskUser, acting_as};

/// The most output that waits in memory for one file.
const MOST_WAITING_BYTES: usize = 1 << 20;
/// How long the outputs of an attempt that did not succeed wait for its log before they are rolled back.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// An open log. Its methods may wait for the file system, and need the rights of the task's user.
#[derive(Debug)]
pub struct LogFile {
    /// The path as the task gives it.
    name: String,
    path: PathBuf,
    file: File,
    umask: u32,
    /// The logs of a `split`'s parts, which the log of their join starts with.
    parts: Vec<PathBuf>,
    /// Says where the file that was at the path has gone.
    notice: Option<Notice>,
    /// The first write that failed. Nothing is written after it, so the file has no gap.
    error: Option<io::Error>,
}

fn is_same_file(one: &fs::Metadata, other: &Path) -> bool {
    fs::metadata(other).is_ok_and(|other| (one.dev(), one.ino()) == (other.dev(), other.ino()))
}

/// Opens a file to read it and to add to it, and creates it as the task would.
fn open(path: &Path, umask: u32) -> io::Result<File> {
    let (mode, is_new) = (0o666 & !umask, !path.exists());
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(mode).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
    let file = move_high(options.open(path)?);
    if is_new && mode & own_process::UMASK != 0 {
        _ = file.set_permissions(Permissions::from_mode(mode));
    }
    Ok(file)
}

impl LogFile {
    /// Opens and empties the launch's log, if it has one. `inputs` are the paths of the files that the task reads.
    pub fn open(preparation: &Preparation, inputs: &[String]) -> Result<Option<Self>, NotStarted> {
        let Preparation { launch, state, caller, .. } = preparation;
        let (run, umask) = (launch.attempt.run, caller.umask);
        let workdir = state.workdir(run, &launch.workdir);
        let Some(name) = launch.log.clone().filter(|name| name != "/dev/null") else { return Ok(None) };
        let parts = if let Some(Feed::Parts { parts, .. }) = launch.wrap.stdin { parts } else { 0 };
        let path = workdir.join(&name);
        let refusal = |cause: &str| NotStarted::because(format!("its log {name} {cause}"));
        if let Ok(found) = fs::metadata(&path) {
            let declared = launch.inputs.iter().map(|input| input.text());
            let mut read = declared.chain(inputs.iter().map(String::as_str));
            if !found.is_file() {
                return Err(refusal("is not a plain file. Give `log` another path"));
            } else if read.any(|input| is_same_file(&found, &workdir.join(input))) {
                return Err(refusal("is also one of its inputs. Give `log` another path"));
            }
        }
        let continues = launch.checkpoint.is_some() && launch.attempt.number > 1;
        let mut notice = None;
        let mut create = || {
            if let Some(filing) = &launch.filing {
                let project = state.workdir(run, &filing.project);
                notice = claim_log(&Records::new(&project, &workdir, &filing.workflow, umask), run, &path)?;
            }
            path.parent().map_or(Ok(()), |folder| preparation.create_folders(folder))?;
            let file = open(&path, umask)?;
            if continues { Ok(file) } else { file.set_len(0).map(|()| file) }
        };
        let file = create().map_err(|error| refusal(&format!("cannot be written: {error}")))?;
        let parts = (1..=parts).map(|part| workdir.join(format!("{name}.{part}"))).collect();
        Ok(Some(Self { name, path, file, umask, parts, notice, error: None }))
    }

    pub fn append(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.error = self.file.write_all(bytes).err();
        }
    }

    fn append_parts(&mut self) {
        let mut parts = self.parts.iter().filter_map(|part| File::open(part).ok());
        self.error = parts.find_map(|mut part| io::copy(&mut part, &mut self.file).err());
    }

    /// Call it once the attempt's outputs are in order. A log inside an output folder has been set aside with that
    /// folder's files after a failure, and is written again.
    pub fn close(mut self, result: &mut AttemptResult) {
        let has_succeeded = result.outcome == Outcome::Succeeded;
        let is_moved = self.file.metadata().is_ok_and(|own| !is_same_file(&own, &self.path));
        // The attempt that replaces a lost one may have the path by now.
        if is_moved && result.outcome != Outcome::Lost && self.error.is_none() {
            self.error = self.write_again().err();
        }
        result.notices.extend(self.notice);
        match self.error {
            Some(error) => {
                let text = format!("its log {} is incomplete: {error}.", self.name);
                result.notices.push(Notice { topic: Topic::Logs, text });
            }
            None if has_succeeded => {
                for part in &self.parts {
                    _ = fs::remove_file(part);
                }
            }
            None => {}
        }
    }

    fn write_again(&mut self) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut copy = open(&self.path, self.umask)?;
        copy.set_len(0)?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy).map(drop)
    }
}

enum Message {
    Output(Vec<u8>),
    /// This is called once all earlier output has been written.
    Then(Box<dyn FnOnce() + Send>),
    End,
}

/// The event loop's end of the way to the thread. Nothing here waits.
#[derive(Debug)]
pub struct LogFeed {
    messages: mpsc::Sender<Message>,
    /// The bytes that were sent since the thread was last known to have caught up.
    waiting_bytes: usize,
}

impl LogFeed {
    pub fn send(&mut self, bytes: &[u8]) {
        self.waiting_bytes += bytes.len();
        _ = self.messages.send(Message::Output(bytes.into()));
    }

    pub fn is_full(&self) -> bool {
        self.waiting_bytes >= MOST_WAITING_BYTES
    }

    pub fn when_written(&mut self, then: impl FnOnce() + Send + 'static) {
        self.waiting_bytes = 0;
        _ = self.messages.send(Message::Then(Box::new(then)));
    }
}

/// The thread that writes one log.
#[derive(Debug)]
pub struct LogCopy {
    messages: mpsc::Sender<Message>,
    ended: mpsc::Receiver<LogFile>,
}

impl LogCopy {
    pub fn start(mut log: LogFile, run_as: Option<TaskUser>) -> Result<Self, NotStarted> {
        let ((messages, inbox), (end, ended)) = (mpsc::channel(), mpsc::channel());
        let write = move || {
            log.append_parts();
            for message in inbox {
                match message {
                    Message::Output(bytes) => log.append(&bytes),
                    Message::Then(then) => then(),
                    Message::End => break,
                }
            }
            _ = end.send(log);
        };
        let spawned = std::thread::Builder::new().spawn(move || acting_as(run_as.as_ref(), write));
        spawned.map(|_| Self { messages, ended }).map_err(NotStarted::node_trouble)
    }

    pub fn feed(&self) -> LogFeed {
        LogFeed { messages: self.messages.clone(), waiting_bytes: 0 }
    }

    /// Waits until all output has been written. If that is given up, the thread goes on by itself.
    pub fn finish(self, outcome: Outcome) -> Option<LogFile> {
        _ = self.messages.send(Message::End);
        match outcome {
            Outcome::Succeeded => self.ended.recv().ok(),
            _ => self.ended.recv_timeout(PATIENCE_AFTER_FAILURE).ok(),
        }
    }
}
