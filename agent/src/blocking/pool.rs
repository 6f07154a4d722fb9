//! A pool of threads in which no job waits for another: a job goes to an idle thread, or else to a new one.

use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

/// How long a thread waits for another job before it ends.
const IDLE_LIFE: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

/// Each idle thread, with the channel on which it waits.
fn idle_threads() -> MutexGuard<'static, Vec<(ThreadId, mpsc::Sender<Job>)>> {
    static IDLE: Mutex<Vec<(ThreadId, mpsc::Sender<Job>)>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a job on another thread. If the system gives no more threads, the job runs on the calling thread.
pub fn spawn(job: impl FnOnce() + Send + 'static) {
    let idle = idle_threads().pop();
    let thread = idle.map_or_else(new_thread, |(_, sender)| sender);
    if let Err(mpsc::SendError(job)) = thread.send(Box::new(job)) {
        job();
    }
}

fn new_thread() -> mpsc::Sender<Job> {
    let (sender, jobs) = mpsc::channel();
    let own_sender = sender.clone();
    _ = thread::Builder::new().spawn(move || serve(&own_sender, &jobs));
    sender
}

fn serve(sender: &mpsc::Sender<Job>, jobs: &mpsc::Receiver<Job>) {
    let own = thread::current().id();
    loop {
        if let Ok(job) = jobs.recv_timeout(IDLE_LIFE) {
            job();
            idle_threads().push((own, sender.clone()));
            continue;
        }
        // If this thread is missing from the list, a job is on its way to it.
        let mut idle = idle_threads();
        if let Some(position) = idle.iter().position(|(thread, _)| *thread == own) {
            idle.remove(position);
            return;
        }
    }
}
