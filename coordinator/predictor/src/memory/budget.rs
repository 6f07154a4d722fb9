//! The price of a failed attempt, steered so that failures stay within a budget over all kinds.
//!
//! One price for all spends the budget where a thin margin saves the most: on large, long tasks.

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;

/// The reservations that may be too small, for each task.
const FAILURES_PER_TASK: f64 = 0.0375;
/// The price while failures are on budget, as a share of the mean task's byte-seconds.
const BASE_PRICE: f64 = 0.2;
/// The e-folds by which the price rises for each standard deviation of failures over budget.
const GAIN: f64 = 1.5;
/// The deviation counts as no more than this, or a long history could stay over budget for good.
const MOST_DEVIATION: f64 = 3.0;
const LEAST_STEER: f64 = -2.0;
const MOST_STEER: f64 = 8.0;
/// The price is at most this many times the task's need or request, so that small tasks get sensible sizes.
const MOST_NEEDS: f64 = 100.0;
/// The tallies cover about this many of the latest tasks.
const MEMORY_TASKS: f64 = 2000.0;
/// What any attempt takes to start.
const OVERHEAD_SECONDS: f64 = 0.5;

#[derive(Clone, Debug, Default)]
pub struct Budget {
    /// Successes whose reservation is known.
    tasks: f64,
    failures: f64,
    /// Successes whose need and duration are known.
    timed_tasks: f64,
    mean_byte_seconds: f64,
}

impl Budget {
    pub fn observe(&mut self, observation: &Observation) {
        let (Some(need), reserved) = (observation.need(), observation.reserved_bytes) else { return };
        match observation.outcome {
            Outcome::OutOfMemory => self.failures += f64::from(reserved.is_some()),
            Outcome::Succeeded => {
                if let Some(reserved) = reserved {
                    // A task that lived on a loan had too small a reservation all the same.
                    let kept = 1.0 - 1.0 / MEMORY_TASKS;
                    self.failures = self.failures * kept + f64::from(need > reserved);
                    self.tasks = self.tasks * kept + 1.0;
                }
                if let Some(duration) = observation.duration {
                    self.timed_tasks = (self.timed_tasks + 1.0).min(MEMORY_TASKS);
                    let byte_seconds = need.as_f64() * (duration.as_secs_f64() + OVERHEAD_SECONDS);
                    self.mean_byte_seconds += (byte_seconds - self.mean_byte_seconds) / self.timed_tasks;
                }
            }
            _ => {}
        }
    }

    /// Keeps the one that rests on more. They are not added, since both may cover the same attempts.
    pub fn absorb(&mut self, other: Self) {
        if other.tasks + other.timed_tasks > self.tasks + self.timed_tasks {
            *self = other;
        }
    }

    pub fn price(&self) -> Price {
        let allowed = FAILURES_PER_TASK * self.tasks;
        let steer = (GAIN * (self.failures - allowed) / (1.0 + allowed).sqrt().min(MOST_DEVIATION))
            .clamp(LEAST_STEER, MOST_STEER);
        Price { share: BASE_PRICE * steer.exp(), mean_byte_seconds: self.mean_byte_seconds }
    }
}

/// The price as it stood at one time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Price {
    share: f64,
    mean_byte_seconds: f64,
}

impl Price {
    /// In bytes held for the task's duration. A task of unknown duration counts as a mean one.
    pub fn for_task(self, need_bytes: f64, requested: Option<Bytes>, seconds: Option<f64>) -> f64 {
        let bytes =
            seconds.map_or(need_bytes, |seconds| self.mean_byte_seconds / (seconds + OVERHEAD_SECONDS));
        (self.share * bytes).min(MOST_NEEDS * need_bytes.max(requested.unwrap_or_default().as_f64()))
    }
}
