//! Stops an attempt from outside, whether its files are being prepared, its steps run, or it is being finalized.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use highwater_common::attempt::Outcome;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Notice, Topic};

use crate::launcher::state::{FileWork, Launcher};
use crate::launcher::steps;
use crate::launcher::verdict::{NotStarted, Stop};
use crate::ledger::StepId;

/// The longest time between TERM and KILL when the launcher shuts down, or an attempt has been replaced.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

/// The result of a stopped attempt whose outputs could be neither checked nor rolled back.
fn unfinalized(mut result: AttemptResult, stop: Stop) -> AttemptResult {
    if result.outcome == Outcome::Succeeded {
        let NotStarted { outcome, reason, .. } = stop.into();
        result.outcome = outcome;
        result.reason = Some(reason);
    }
    let text = "its files may not be in order yet, as their file system is slow or does not answer.".into();
    result.notices.push(Notice { topic: Topic::FailedOutputs, text });
    result
}

impl Launcher {
    pub fn stop(&mut self, attempt: AttemptId, stop: Stop) {
        let Some(accepted) = self.accepted.get_mut(&attempt) else { return };
        accepted.checkpoints.clear();
        if stop != Stop::WithPipe {
            accepted.stop.get_or_insert(stop);
        }
        let Some(work) = &accepted.file_work else {
            for step in steps::ids(&accepted.launch) {
                self.stop_step(step, stop);
            }
            return;
        };
        accepted.gives_up_at.get_or_insert(Instant::now() + work.grace());
        if let Some(is_cancelled) = &accepted.upload {
            is_cancelled.store(true, Ordering::Relaxed);
        }
        if let FileWork::Preparing { is_stopped } = work {
            is_stopped.store(true, Ordering::Relaxed);
            // Without declared files, the preparation moves nothing that would have to be put back.
            if accepted.launch.filing.is_none() {
                self.finish(attempt, NotStarted::from(stop).into_result());
            }
        }
    }

    pub fn stop_step(&mut self, step: StepId, stop: Stop) {
        let Some(running) = self.running.get_mut(&step) else { return };
        let grace = match stop {
            Stop::Leaving | Stop::Replaced => running.launch.grace.min(SHUTDOWN_GRACE),
            // Others are waiting for its memory. An attempt that has taken a checkpoint may still be tidying up.
            Stop::GaveWay(_) if running.launch.checkpoint.is_none() => Duration::ZERO,
            _ => running.launch.grace,
        };
        running.stop(stop, grace, Instant::now());
        self.stop_pausing(step.attempt);
    }

    /// Kills the steps whose grace is over, and looks again at those that have processes left.
    pub fn enforce_stops(&mut self, now: Instant) {
        let mut is_check_due = false;
        for running in self.running.values_mut() {
            is_check_due |= running.enforce_stop(now);
        }
        if is_check_due {
            self.end_exited_steps(now);
        }
    }

    /// Ends the stopped attempts whose work on files has not returned in time. That work goes on by itself.
    pub fn give_up_file_work(&mut self, now: Instant) {
        let mut overdue = Vec::new();
        for (attempt, accepted) in &mut self.accepted {
            let (Some(stop), Some(deadline)) = (accepted.stop, accepted.gives_up_at) else { continue };
            match accepted.file_work.take_if(|_| deadline <= now) {
                Some(FileWork::Preparing { .. }) => {
                    overdue.push((*attempt, NotStarted::from(stop).into_result()))
                }
                Some(FileWork::Finalizing { result }) => overdue.push((*attempt, unfinalized(*result, stop))),
                None => {}
            }
        }
        for (attempt, result) in overdue {
            self.finish(attempt, result);
        }
    }
}
