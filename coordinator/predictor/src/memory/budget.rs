//! Sets the price of a failed attempt, so that failures over all kinds stay within a budget.
//!
//! Because all kinds share one price, the budget is spent where a thin margin saves the most: on large, long tasks.

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;

/// The target number of reservations that are too small, per task.
const FAILURES_PER_TASK: f64 = 0.0375;
/// The budget counts this many failures more than there have been. In a short history one failure is a large share
/// of all tasks, and there are few later tasks to make up for it.
const FAILURES_IN_RESERVE: f64 = 3.0;
/// The price while failures are on budget, as a share of the mean task's byte-seconds.
const BASE_PRICE: f64 = 0.2;
/// The log of the price rises by this much for each standard deviation of failures over budget.
const GAIN: f64 = 1.5;
/// The standard deviation is capped at this, or else a long history could stay over budget for ever.
const MAX_DEVIATION: f64 = 3.0;
/// The limits on how far the log of the price is moved from its base.
const MIN_LOG_ADJUSTMENT: f64 = -2.0;
const MAX_LOG_ADJUSTMENT: f64 = 8.0;
/// The price is at most this many times the task's need or request, so that small tasks get sensible sizes.
const MAX_TIMES_NEED: f64 = 100.0;
/// The counts and means cover about this many of the latest tasks.
const AVERAGED_TASKS: f64 = 2000.0;
/// The time that any attempt takes to start.
const OVERHEAD_SECONDS: f64 = 0.5;

#[derive(Clone, Debug, Default)]
pub struct FailureBudget {
    /// The decayed count of successes whose reservation is known.
    tasks: f64,
    failures: f64,
    /// The count of successes whose need and duration are known.
    timed_tasks: f64,
    mean_byte_seconds: f64,
}

impl FailureBudget {
    pub fn observe(&mut self, observation: &Observation) {
        let (Some(need), reserved) = (observation.need(), observation.reserved_bytes) else { return };
        match observation.outcome {
            _ if observation.is_lower_bound() => self.failures += f64::from(reserved.is_some()),
            Outcome::Succeeded => {
                if let Some(reserved) = reserved {
                    // A task that succeeded only thanks to a loan counts as a failure: its reservation was too
                    // small.
                    let decay = 1.0 - 1.0 / AVERAGED_TASKS;
                    self.failures = self.failures * decay + f64::from(need > reserved);
                    self.tasks = self.tasks * decay + 1.0;
                }
                if let Some(duration) = observation.duration {
                    self.timed_tasks = (self.timed_tasks + 1.0).min(AVERAGED_TASKS);
                    let byte_seconds = need.as_f64() * (duration.as_secs_f64() + OVERHEAD_SECONDS);
                    self.mean_byte_seconds += (byte_seconds - self.mean_byte_seconds) / self.timed_tasks;
                }
            }
            _ => {}
        }
    }

    /// Keeps whichever budget has seen more tasks. The two are not added, since they may cover the same attempts.
    pub fn absorb(&mut self, other: Self) {
        if other.tasks + other.timed_tasks > self.tasks + self.timed_tasks {
            *self = other;
        }
    }

    /// `caution` is the share of [`FAILURES_IN_RESERVE`] to count.
    pub fn price(&self, caution: f64) -> FailurePrice {
        let allowed = FAILURES_PER_TASK * self.tasks;
        let over_budget = self.failures + caution * FAILURES_IN_RESERVE - allowed;
        let log_adjustment = (GAIN * over_budget / (1.0 + allowed).sqrt().min(MAX_DEVIATION))
            .clamp(MIN_LOG_ADJUSTMENT, MAX_LOG_ADJUSTMENT);
        FailurePrice { share: BASE_PRICE * log_adjustment.exp(), mean_byte_seconds: self.mean_byte_seconds }
    }
}

/// The price of a failure at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct FailurePrice {
    share: f64,
    mean_byte_seconds: f64,
}

impl FailurePrice {
    /// Returns the price for one task, in bytes held for the task's duration. A task of unknown duration counts as a
    /// mean task.
    pub fn for_task(self, need_bytes: f64, requested: Option<Bytes>, seconds: Option<f64>) -> f64 {
        let bytes =
            seconds.map_or(need_bytes, |seconds| self.mean_byte_seconds / (seconds + OVERHEAD_SECONDS));
        (self.share * bytes).min(MAX_TIMES_NEED * need_bytes.max(requested.unwrap_or_default().as_f64()))
    }
}
