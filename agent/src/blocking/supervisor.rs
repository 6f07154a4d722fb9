//! Lets an event loop make a call that may block on its own thread, and moves the loop to a new thread if it does.
//!
//! Handing each call to a worker would cost two thread switches. Here the loop only puts its state aside for the time
//! of the call. A supervising thread checks now and then whether the same call is still in progress.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

/// A call that is in progress at two checks in a row counts as blocked.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The body of a loop with the state `S`. It returns `None` when another thread has taken the state over.
pub type Loop<S, R> = fn(S, &Supervisor<S, R>) -> Option<R>;

pub struct Supervisor<S, R> {
    shared: Mutex<Shared<S, R>>,
    wake: Condvar,
}

struct Shared<S, R> {
    /// The loop's state, while the loop's thread is in a call.
    state: Option<S>,
    /// How many calls have begun.
    calls: u64,
    /// How many calls have lost the loop to another thread, and have not returned.
    blocked: usize,
    /// The supervising thread makes no checks until the next call wakes it.
    is_asleep: bool,
    result: Option<thread::Result<R>>,
}

/// Runs the loop on other threads, and supervises it from this one until it returns a result.
pub fn run<S: Send + 'static, R: Send + 'static>(state: S, body: Loop<S, R>) -> io::Result<R> {
    let shared = Mutex::new(Shared { state: None, calls: 0, blocked: 0, is_asleep: false, result: None });
    let supervisor = Arc::new(Supervisor { shared, wake: Condvar::new() });
    let first = supervisor.clone();
    thread::Builder::new().spawn(move || first.run_loop(state, body))?;
    supervisor.supervise(body).map_err(|panic| panic::resume_unwind(panic))
}

impl<S: Send + 'static, R: Send + 'static> Supervisor<S, R> {
    /// Runs `work` on this thread. Gives the state back, unless the loop has moved on to another thread meanwhile.
    pub fn call<T>(&self, state: S, work: impl FnOnce() -> T) -> (Option<S>, T) {
        let call = {
            let mut shared = self.lock();
            shared.state = Some(state);
            shared.calls += 1;
            if std::mem::take(&mut shared.is_asleep) {
                self.wake.notify_one();
            }
            shared.calls
        };
        let result = work();
        let mut shared = self.lock();
        let state = shared.take_state_of(call);
        if state.is_none() {
            shared.blocked -= 1;
        }
        (state, result)
    }

    /// While one call is blocked, further ones may well block too, and each would delay the loop.
    pub fn has_blocked_call(&self) -> bool {
        self.lock().blocked > 0
    }

    fn lock(&self) -> MutexGuard<'_, Shared<S, R>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_loop(&self, state: S, body: Loop<S, R>) {
        if let Some(result) = panic::catch_unwind(AssertUnwindSafe(|| body(state, self))).transpose() {
            self.lock().result = Some(result);
            self.wake.notify_one();
        }
    }

    fn supervise(self: &Arc<Self>, body: Loop<S, R>) -> thread::Result<R> {
        let mut shared = self.lock();
        loop {
            let calls = shared.calls;
            let waited = self.wake.wait_timeout_while(shared, CHECK_INTERVAL, |it| it.result.is_none());
            (shared, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if let Some(result) = shared.result.take() {
                return result;
            }
            if shared.calls != calls {
                continue;
            }
            if shared.state.is_some() {
                // If no thread can be had, the next check tries again.
                let supervisor = self.clone();
                _ = thread::Builder::new().spawn(move || supervisor.take_over(calls, body));
            } else {
                shared.is_asleep = true;
                let waited = self.wake.wait_while(shared, |it| it.is_asleep && it.result.is_none());
                shared = waited.unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    fn take_over(&self, call: u64, body: Loop<S, R>) {
        let mut shared = self.lock();
        let Some(state) = shared.take_state_of(call) else { return };
        shared.blocked += 1;
        drop(shared);
        self.run_loop(state, body);
    }
}

impl<S, R> Shared<S, R> {
    fn take_state_of(&mut self, call: u64) -> Option<S> {
        if self.calls == call { self.state.take() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use super::*;

    struct State {
        stuck: Option<Receiver<()>>,
        release: Sender<()>,
    }

    #[test]
    fn the_loop_goes_on_past_a_blocked_call_and_notices_when_that_returns() {
        fn body(mut state: State, supervisor: &Supervisor<State, bool>) -> Option<bool> {
            if let Some(stuck) = state.stuck.take() {
                return supervisor.call(state, || stuck.recv()).0.map(|_| false);
            }
            let was_blocked = supervisor.has_blocked_call();
            drop(state.release);
            while supervisor.has_blocked_call() {
                thread::yield_now();
            }
            Some(was_blocked)
        }
        let (release, stuck) = channel();
        assert!(run(State { stuck: Some(stuck), release }, body).unwrap());
    }
}
