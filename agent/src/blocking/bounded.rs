//! Calls whose result the caller waits for, but only as long as the call is not stuck in the kernel.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::pool;
use crate::proc;

/// The timeout for calls that the launcher's event loop waits for.
pub const TIMEOUT: Duration = Duration::from_millis(250);

/// Runs `work` on another thread. Returns `None` if that thread is found asleep after `timeout`, and leaves the work to
/// finish by itself. A thread that is computing, or is waiting for a cpu, is given more time.
pub fn call<T: Send + 'static>(timeout: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, result) = mpsc::sync_channel(1);
    let thread = Arc::new(OnceLock::new());
    let own_thread = thread.clone();
    pool::spawn(move || {
        _ = own_thread.set(nix::unistd::gettid());
        _ = sender.send(work());
    });
    loop {
        match result.recv_timeout(timeout) {
            Ok(result) => return Some(result),
            Err(RecvTimeoutError::Timeout) if thread.get().is_none_or(|id| proc::is_runnable(*id)) => {}
            Err(_) => return result.try_recv().ok(),
        }
    }
}

/// Makes a repeated [`call`]. While one call is stuck, later ones return `None` at once, so a hung mount costs one wait
/// and one thread.
#[derive(Debug, Default)]
pub struct Poller {
    is_busy: Arc<AtomicBool>,
}

impl Poller {
    pub fn call<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        if self.is_busy.swap(true, Ordering::Acquire) {
            return None;
        }
        let is_busy = self.is_busy.clone();
        call(TIMEOUT, move || {
            let result = work();
            is_busy.store(false, Ordering::Release);
            result
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_call_is_left_behind_and_no_other_is_made_until_it_returns() {
        let poller = Poller::default();
        let (release, stuck) = mpsc::channel::<()>();
        assert_eq!(poller.call(move || stuck.recv()), None);
        assert_eq!(poller.call(|| 1), None);
        drop(release);
        while poller.call(|| 1).is_none() {
            std::thread::yield_now();
        }
    }
}
