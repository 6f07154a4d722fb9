//! The work that the waiting runs have queued, summed so that one run's delay is found without a look at each.

use std::collections::BTreeMap;
use std::time::Duration;

/// What one waiting run adds to the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queued {
    pub priority: i8,
    /// For how long its tasks would fill the whole cluster.
    pub work: Duration,
}

impl Queued {
    /// Runs of one priority are summed together if their work is within a factor of two.
    fn class(self) -> (i8, u32) {
        (self.priority, self.work.as_micros().max(1).ilog2())
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    runs: u128,
    work_us: u128,
}

#[derive(Debug, Default)]
pub struct Backlog(BTreeMap<(i8, u32), Sum>);

impl Backlog {
    pub fn add(&mut self, run: Queued) {
        let sum = self.0.entry(run.class()).or_default();
        sum.runs += 1;
        sum.work_us += run.work.as_micros();
    }

    pub fn remove(&mut self, run: Queued) {
        let sum = self.0.entry(run.class()).or_default();
        sum.runs -= 1;
        sum.work_us -= run.work.as_micros();
        if sum.runs == 0 {
            self.0.remove(&run.class());
        }
    }

    /// Returns the other runs' work that is done before a run ends. That is all the work of a higher priority. Runs of
    /// the same priority take turns, so each does at most as much as this one. `is_counted` says whether the run is
    /// itself in the backlog.
    pub fn ahead_of(&self, own: Queued, is_counted: bool) -> Duration {
        let mut total_us = 0;
        for (&class, &(mut sum)) in self.0.range((own.priority, 0)..) {
            if is_counted && class == own.class() {
                sum.runs -= 1;
                sum.work_us -= own.work.as_micros();
            }
            let (priority, _) = class;
            let most = if priority > own.priority { u128::MAX } else { sum.runs * own.work.as_micros() };
            total_us += sum.work_us.min(most);
        }
        Duration::from_micros(u64::try_from(total_us).unwrap_or(u64::MAX))
    }
}
