//! The guard: a thread that stops a step as soon as it enters the guard band under its cap.
//!
//! A step can fill its band in a millisecond, and the event loop is often busy for longer than that. So this thread
//! does nothing else, has a real-time priority where that is allowed, and never waits for a lock. It also sends all
//! the signals that stop and continue a step, so that a step never runs unwatched. The ledger decides the rest.

mod pace;
mod priority;
mod watched;

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{io, mem};

use highwater_common::units::Bytes;

pub use self::watched::Alert;
use self::watched::{Orders, Watched};
use crate::cgroup::Cgroup;
use crate::ledger::{Limits, StepId};

/// The guard rests for this many times as long as it has just worked, so that it leaves most of a cpu to others.
const REST: u32 = 2;
/// A longer round is one in which processes were stopped or the thread was held up, and earns no more rest.
const LONGEST_REST: Duration = Duration::from_micros(500);

pub struct Guard {
    thread: Thread,
    arrivals: Arc<Mutex<Vec<Watched>>>,
}

/// The event loop's handle on a step that the guard watches. Dropping it ends the watch, and any stop.
#[derive(Debug)]
pub struct Watch {
    thread: Thread,
    orders: Arc<Orders>,
}

impl Guard {
    pub fn start(alert: impl Fn(Alert) + Send + 'static) -> io::Result<Self> {
        let arrivals = Arc::<Mutex<Vec<Watched>>>::default();
        let shared = arrivals.clone();
        let thread = thread::Builder::new().name("guard".into()).spawn(move || run(&shared, &alert))?;
        Ok(Self { thread: thread.thread().clone(), arrivals })
    }

    /// With `uses_scratch`, the step's shared memory and files in tmpfs are left to the event loop's samples.
    pub fn watch(&self, step: StepId, cgroup: &Cgroup, uses_scratch: bool, limits: Limits) -> Watch {
        let orders = Arc::new(Orders::new(limits));
        let watched = Watched::new(step, cgroup.view(), uses_scratch, orders.clone());
        self.arrivals.lock().unwrap_or_else(PoisonError::into_inner).push(watched);
        self.thread.unpark();
        Watch { thread: self.thread.clone(), orders }
    }
}

impl Watch {
    pub fn set_limits(&self, limits: Limits) {
        self.orders.set_limits(limits);
        self.thread.unpark();
    }

    /// Stops the step, or lets it go on. A step that is still in its guard band stays stopped, with a new [`Alert`].
    pub fn set_stopped(&self, is_stopped: bool) {
        self.orders.set_stopped(is_stopped);
        self.thread.unpark();
    }

    /// Returns the most that the step has been seen to grow in a millisecond.
    pub fn speed(&self) -> Bytes {
        self.orders.speed()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // A step that runs is forgotten at its next check, which saves waking the thread for every task.
        if self.orders.end() {
            self.thread.unpark();
        }
    }
}

fn run(arrivals: &Mutex<Vec<Watched>>, alert: &impl Fn(Alert)) {
    priority::raise_own();
    let mut all = Vec::new();
    loop {
        let began = Instant::now();
        // Whoever holds the lock wakes this thread again afterwards.
        if let Ok(mut arrived) = arrivals.try_lock() {
            all.extend(mem::take(&mut *arrived));
        }
        all.retain_mut(|watched| watched.attend(alert));
        let now = Instant::now();
        match all.iter().map(Watched::due_at).min() {
            Some(due) => {
                let rest = ((now - began) * REST).min(LONGEST_REST);
                let is_urgent = all.iter().any(Watched::is_growing);
                thread::park_timeout((due - now).max(if is_urgent { pace::SOONEST } else { rest }));
            }
            None => thread::park(),
        }
    }
}
