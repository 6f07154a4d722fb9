//! Threads for work on a task's files, which may hang on a network file system.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Launch};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::prepare::Prepared;

/// How long a thread waits for more work before it ends.
const IDLE_LIFE: Duration = Duration::from_secs(1);

pub enum Done {
    Prepared(Arc<Launch>, Box<Prepared>),
    /// Also for an attempt whose files could not be readied.
    Concluded(AttemptId, Box<AttemptResult>),
    /// The attempts that a later one has asked to end.
    Replaced(Vec<AttemptId>),
}

type Job = Box<dyn FnOnce() -> Done + Send>;

/// No chore waits for another: it goes to an idle thread, or else to a new one.
pub struct Workers {
    shared: Arc<Shared>,
    finished: mpsc::Receiver<Done>,
}

struct Shared {
    finished: mpsc::Sender<Done>,
    bell: EventFd,
    /// The way to each thread that waits for work.
    idle: Mutex<Vec<(thread::ThreadId, mpsc::Sender<Job>)>>,
}

impl Shared {
    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<(thread::ThreadId, mpsc::Sender<Job>)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, done: Done) {
        _ = self.finished.send(done);
        _ = self.bell.write(1);
    }

    fn serve(&self, sender: &mpsc::Sender<Job>, jobs: &mpsc::Receiver<Job>) {
        let own = thread::current().id();
        loop {
            match jobs.recv_timeout(IDLE_LIFE) {
                Ok(job) => {
                    let done = job();
                    self.idle().push((own, sender.clone()));
                    self.report(done);
                }
                // If it is listed no longer, a chore is on its way to it.
                Err(_) if self.idle().extract_if(.., |(thread, _)| *thread == own).count() > 0 => return,
                Err(_) => {}
            }
        }
    }
}

impl Workers {
    pub fn new() -> nix::Result<Self> {
        let (sender, finished) = mpsc::channel();
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { shared: Arc::new(Shared { finished: sender, bell, idle: Mutex::default() }), finished })
    }

    /// Readable when a chore has finished.
    pub fn bell(&self) -> &EventFd {
        &self.shared.bell
    }

    /// If no thread can be had, the chore is done here.
    pub fn run(&self, job: impl FnOnce() -> Done + Send + 'static) {
        let idle = self.shared.idle().pop();
        let thread = idle.map_or_else(|| self.new_thread(), |(_, thread)| thread);
        if let Err(mpsc::SendError(job)) = thread.send(Box::new(job)) {
            self.shared.report(job());
        }
    }

    fn new_thread(&self) -> mpsc::Sender<Job> {
        let (sender, jobs) = mpsc::channel();
        let (shared, own) = (self.shared.clone(), sender.clone());
        _ = thread::Builder::new().spawn(move || shared.serve(&own, &jobs));
        sender
    }

    pub fn finished(&self) -> Vec<Done> {
        _ = self.shared.bell.read();
        self.finished.try_iter().collect()
    }
}
