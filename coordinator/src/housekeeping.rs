//! The thread that looks after the store: it removes old runs, holds spare room, and reads all for damage.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::Duration;

use highwater_common::units::Time;

use crate::clock::Clock;
use crate::store::{Store, StoreError};

/// The first comes late enough not to slow a start, and before an idle local server leaves.
const TICK: Duration = Duration::from_secs(1);
/// Between batches, so that other writers get most of the disk's time.
const REST: Duration = Duration::from_millis(10);
const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(600);
const BETWEEN_AUDITS: Duration = Duration::from_secs(24 * 3600);

pub struct Chores {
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
    pub fn spawn(chores: Chores) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread =
            std::thread::Builder::new().name("housekeeper".into()).spawn(move || chores.run(&stopped))?;
        Ok(Self { stop, thread })
    }

    /// Waits for the batch in hand.
    pub fn stop(self) {
        drop(self.stop);
        _ = self.thread.join();
    }
}

/// Says whether to go on.
fn pause(stopped: &Receiver<()>, time: Duration) -> bool {
    stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
}

impl Chores {
    fn run(&self, stopped: &Receiver<()>) {
        let (mut next_sweep, mut next_audit) = (Time::EPOCH, Time::EPOCH);
        let report =
            |outcome: Result<(), StoreError>| _ = outcome.inspect_err(|error| tracing::error!("{error}"));
        while pause(stopped, TICK) {
            self.store.hold_spare_room();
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

    /// Purges what the sweep before this one expired, and then expires more.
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
