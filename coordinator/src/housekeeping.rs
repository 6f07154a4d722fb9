//! The thread that maintains the store: it removes old runs, holds spare disk space, and checks all records for
//! damage.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::Duration;

use highwater_common::units::Time;

use crate::clock::Clock;
use crate::store::{Store, StoreError};

/// The first tick comes late enough not to slow a start, and early enough to run before an idle local server exits.
const TICK: Duration = Duration::from_secs(1);
/// The pause between two batches, which leaves most of the disk's time to other writers.
const REST: Duration = Duration::from_millis(10);
const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(600);
const BETWEEN_AUDITS: Duration = Duration::from_secs(24 * 3600);

pub struct Housekeeping {
    pub store: Arc<Store>,
    pub clock: Clock,
    pub keep_runs: Duration,
    pub audits: bool,
}

pub struct Housekeeper {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Housekeeper {
    pub fn spawn(housekeeping: Housekeeping) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("housekeeper".into())
            .spawn(move || housekeeping.run(&stopped))?;
        Ok(Self { stop, thread })
    }

    /// Waits for the current batch to finish.
    pub fn stop(self) {
        drop(self.stop);
        _ = self.thread.join();
    }
}

/// Sleeps for `time`. Returns false if the thread has been told to stop.
fn pause(stopped: &Receiver<()>, time: Duration) -> bool {
    stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
}

impl Housekeeping {
    fn run(&self, stopped: &Receiver<()>) {
        let (mut next_sweep, mut next_audit) = (Time::EPOCH, Time::EPOCH);
        let report = |outcome: Result<(), StoreError>| {
            if let Err(error) = outcome {
                tracing::error!("{error}");
            }
        };
        while pause(stopped, TICK) {
            self.store.hold_spare_space();
            if self.clock.now() >= next_sweep {
                report(self.store.sync_witness().and_then(|()| self.sweep(stopped)));
                next_sweep = self.clock.now() + (self.keep_runs / 10).min(LONGEST_BETWEEN_SWEEPS);
            }
            if self.audits && self.clock.now() >= next_audit {
                report(self.store.audit(|| stopped.try_recv() == Err(TryRecvError::Empty)));
                next_audit = self.clock.now() + BETWEEN_AUDITS;
            }
        }
    }

    /// Deletes the data of the runs that the previous sweep expired, and then expires further runs.
    fn sweep(&self, stopped: &Receiver<()>) -> Result<(), StoreError> {
        while self.store.purge_expired()? && pause(stopped, REST) {}
        let mut cursor = Vec::new();
        while let Some(next) = self.store.expire_runs(self.clock.now(), self.keep_runs, &cursor)?
            && pause(stopped, REST)
        {
            cursor = next;
        }
        Ok(())
    }
}
