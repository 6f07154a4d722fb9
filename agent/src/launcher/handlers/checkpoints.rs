//! Signals the attempts that take checkpoints.

use std::time::{Duration, Instant};

use highwater_common::ids::AttemptId;
use nix::sys::signal::{Signal, kill};

use crate::launcher::state::Launcher;
use crate::launcher::steps;
use crate::launcher::verdict::Stop;
use crate::proc;

/// The longest time that a checkpoint gets when the launcher shuts down.
const SHUTDOWN_NOTICE: Duration = Duration::from_secs(3);

impl Launcher {
    pub fn checkpoint_every(&mut self, attempt: AttemptId, every: Duration) {
        if let Some(accepted) = self.accepted.get_mut(&attempt) {
            accepted.checkpoints.every = Some(every);
        }
    }

    /// Ends an attempt, after the time for a checkpoint if it takes one.
    pub fn suspend(&mut self, attempt: AttemptId, stop: Stop) {
        let was_signalled = self.ask_for_checkpoint(attempt);
        let Some(accepted) = self.accepted.get_mut(&attempt) else { return };
        let Some(checkpoint) = accepted.launch.checkpoint.as_ref().filter(|_| was_signalled) else {
            return self.stop(attempt, stop);
        };
        let notice =
            if stop == Stop::Leaving { checkpoint.takes.min(SHUTDOWN_NOTICE) } else { checkpoint.takes };
        accepted.checkpoints.ending = Some((Instant::now() + notice, stop));
        if accepted.paused_at.is_some() || matches!(stop, Stop::GaveWay(_)) {
            accepted.suspended_while_paused = Some(stop);
        }
        // A paused attempt gets the signal as it goes on.
        self.stop_pausing(attempt);
    }

    pub fn run_checkpoint_schedules(&mut self, now: Instant) {
        let mut due = Vec::new();
        for (attempt, accepted) in &mut self.accepted {
            if accepted.checkpoint_due_at().is_some_and(|at| at <= now) {
                accepted.checkpoints.signalled_at = Some(now);
                due.push((*attempt, accepted.checkpoints.ending));
            }
        }
        for (attempt, ending) in due {
            match ending {
                Some((_, stop)) => self.stop(attempt, stop),
                None => _ = self.ask_for_checkpoint(attempt),
            }
        }
    }

    /// Signals only the processes that have a handler, since the signal would end any other. Returns true if there
    /// was one.
    fn ask_for_checkpoint(&mut self, attempt: AttemptId) -> bool {
        let Some(launch) = self.accepted.get(&attempt).map(|accepted| &accepted.launch) else { return false };
        let name = launch.checkpoint.as_ref().and_then(|checkpoint| checkpoint.signal.as_ref());
        let Some(signal) = name.and_then(|name| format!("SIG{name}").parse::<Signal>().ok()) else {
            return false;
        };
        let mut was_signalled = false;
        for step in steps::ids(launch) {
            let Some(running) = self.running.get_mut(&step).filter(|running| !running.has_exited()) else {
                continue;
            };
            for pid in running.meter.processes().into_iter().filter(|pid| proc::catches(*pid, signal)) {
                was_signalled |= kill(pid, signal).is_ok();
            }
        }
        was_signalled
    }
}
