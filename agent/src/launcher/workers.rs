//! Threads for work on a task's files, which may hang on a network file system.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Launch};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::preparing::Prepared;

/// How long a thread waits for more work before it ends.
const IDLE_LIFE: Duration = Duration::from_secs(1);

pub enum Done {
    Prepared(Arc<Launch>, Box<Prepared>),
    /// Also for an attempt whose files could not be readied.
    Concluded(AttemptId, Box<AttemptResult>),
    /// The attempts that a later one has asked to end.
    Replaced(Vec<AttemptId>),
}

type Chore = Box<dyn FnOnce() -> Done + Send>;

/// No chore waits for another: it goes to an idle thread, or else to a new one.
pub struct Workers {
    shared: Arc<Shared>,
    finished: mpsc::Receiver<Done>,
}

struct Shared {
    finished: mpsc::Sender<Done>,
    bell: EventFd,
    /// The way to each thread that waits for work.
    idle: Mutex<Vec<(thread::ThreadId, mpsc::Sender<Chore>)>>,
}

impl Shared {
    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<(thread::ThreadId, mpsc::Sender<Chore>)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, done: Done) {
        _ = self.finished.send(done);
        _ = self.bell.write(1);
    }

    fn serve(&self, sender: &mpsc::Sender<Chore>, chores: &mpsc::Receiver<Chore>) {
        let own = thread::current().id();
        loop {
            match chores.recv_timeout(IDLE_LIFE) {
                Ok(chore) => {
                    let done = chore();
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
    pub fn run(&self, chore: impl FnOnce() -> Done + Send + 'static) {
        let idle = self.shared.idle().pop();
        let thread = idle.map_or_else(|| self.new_thread(), |(_, thread)| thread);
        if let Err(mpsc::SendError(chore)) = thread.send(Box::new(chore)) {
            self.shared.report(chore());
        }
    }

    fn new_thread(&self) -> mpsc::Sender<Chore> {
        let (sender, chores) = mpsc::channel();
        let (shared, own) = (self.shared.clone(), sender.clone());
        _ = thread::Builder::new().spawn(move || shared.serve(&own, &chores));
        sender
    }

    pub fn finished(&self) -> Vec<Done> {
        _ = self.shared.bell.read();
        self.finished.try_iter().collect()
    }
}
