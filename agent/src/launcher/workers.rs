//! Jobs that touch a task's files, and so may hang. The event loop does no such work in a handler.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Launch};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::guard::Alert;
use super::installers::Refusal;
use super::journal::CleanupEntry;
use super::log_copy::LogCopy;
use super::prepare::{Preparation, Prepared};
use super::provision::Held;
use super::spawn::Spawned;
use super::verdict::NotStarted;
use crate::blocking::pool;
use crate::ledger::StepId;

pub type Job = Box<dyn FnOnce() -> Done + Send>;

/// The result of a job.
pub enum Done {
    /// The attempt's `environment` is ready, or cannot be had.
    Provided(Box<Preparation>, Box<Result<(Launch, Held), Refusal>>),
    Prepared(Arc<Launch>, Box<Prepared>, Result<Option<LogCopy>, NotStarted>),
    /// The `log` of the attempt with this serial number has caught up with its output.
    LogWritten(u64),
    Spawned(StepId, Spawned, Box<CleanupEntry>),
    /// The attempt's result is final. `spare` is its `TMPDIR`, if that was kept for another attempt.
    Finalized {
        attempt: AttemptId,
        result: Box<AttemptResult>,
        spare: Option<PathBuf>,
    },
    /// These attempts, whose records are in this folder, have been asked to end by a later attempt.
    Replaced(PathBuf, Vec<AttemptId>),
    /// The guard has stopped a step.
    Alert(Alert),
    /// A brief job has found more to do, which is left to a worker thread.
    Continue(Job),
}

/// Sends results to the event loop from any thread.
#[derive(Clone)]
pub struct Reporter {
    results: mpsc::Sender<Done>,
    ready: Arc<EventFd>,
}

impl Reporter {
    pub fn report(&self, done: Done) {
        _ = self.results.send(done);
        _ = self.ready.write(1);
    }
}

pub struct Workers {
    reporter: Reporter,
    results: mpsc::Receiver<Done>,
    brief_jobs: VecDeque<Job>,
}

impl Workers {
    pub fn new() -> nix::Result<Self> {
        let (sender, results) = mpsc::channel();
        let ready = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        Ok(Self { reporter: Reporter { results: sender, ready }, results, brief_jobs: VecDeque::new() })
    }

    /// Becomes readable when a worker thread has finished a job.
    pub fn ready(&self) -> &EventFd {
        &self.reporter.ready
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Runs a job on a worker thread.
    pub fn run(&self, job: Job) {
        let reporter = self.reporter();
        pool::spawn(move || reporter.report(job()));
    }

    /// Queues a job that is nearly always brief. The event loop runs it on its own thread, under the supervisor.
    pub fn run_brief(&mut self, job: Job) {
        self.brief_jobs.push_back(job);
    }

    /// Like [`Self::run_brief`], but ahead of the queue, so that one attempt starts before the next is prepared.
    pub fn run_brief_next(&mut self, job: Job) {
        self.brief_jobs.push_front(job);
    }

    pub fn has_brief_job(&self) -> bool {
        !self.brief_jobs.is_empty()
    }

    pub fn take_brief_job(&mut self) -> Option<Job> {
        self.brief_jobs.pop_front()
    }

    pub fn finished(&self) -> Vec<Done> {
        _ = self.reporter.ready.read();
        self.results.try_iter().collect()
    }
}
