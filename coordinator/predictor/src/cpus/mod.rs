//! The model of how many cpus one kind's tasks keep busy. `docs/cpus.md` describes the method.

mod crowding;

use std::collections::VecDeque;

use highwater_common::api::LearnedCpus;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::{Bytes, Cpus};

use crowding::Crowding;

/// Estimates rest on this many of the latest successes.
const WINDOW: usize = 32;
/// Each success counts this much of the next one.
const FADING: f64 = 0.9;
/// Starting and ending an attempt is taken to keep one cpu busy for this many seconds, so a brief task counts as one.
/// It also covers the time that a busy node takes to notice an exit, which would make such a task look idle.
const OVERHEAD_SECONDS: f64 = 0.05;
/// Inputs below this size count as alike.
const SMALL_INPUT: Bytes = Bytes::mib(1);
/// A task is not taken to be light if its input is over this many times the largest that has been seen.
const MOST_EXTRAPOLATION: f64 = 8.0;
/// A demand above this counts as a whole cpu at least.
const LARGEST_PART: f64 = 0.7;
/// A demand that is at most this far below a whole number counts as that number.
const NEARLY_WHOLE: f64 = 0.2;

#[derive(Clone, Copy, Debug)]
struct Success {
    log_input: f64,
    seconds: f64,
    demand: f64,
}

impl Success {
    fn of(observation: &Observation) -> Option<Self> {
        let seconds = observation.duration?.as_secs_f64();
        let ran = observation.cpu_time?.as_secs_f64();
        let busy = match observation.cpu_wait {
            Some(waited) => ran + waited.as_secs_f64(),
            // At worst it had to share one cpu with all its neighbours. Assuming less could make a busy kind look
            // idle on a crowded node, and so crowd that node more.
            None => (ran * crowding::at_once(observation).unwrap_or(1.0)).min(seconds).max(ran),
        };
        Some(Self {
            log_input: log_size(observation.input_bytes),
            seconds: seconds + OVERHEAD_SECONDS,
            demand: (busy + OVERHEAD_SECONDS) / (seconds + OVERHEAD_SECONDS),
        })
    }
}

fn log_size(input: Option<Bytes>) -> f64 {
    (input.unwrap_or_default().as_f64() + SMALL_INPUT.as_f64()).ln()
}

/// Rounds a demand up to tenths of a cpu, or from nearly one on, down to whole cpus. A task that is counted a little
/// too high would leave a cpu idle, while one that is counted a little too low costs almost nothing.
fn rounded(demand: f64) -> Cpus {
    let count = if demand > LARGEST_PART {
        (demand + NEARLY_WHOLE).floor().max(1.0)
    } else {
        (demand * 10.0).ceil().max(1.0) / 10.0
    };
    Cpus::try_from(count).unwrap_or(Cpus::MAX)
}

#[derive(Clone, Debug, Default)]
pub struct CpuModel {
    /// The latest successes, oldest first.
    window: VecDeque<Success>,
    crowding: Crowding,
}

impl CpuModel {
    /// Returns whether a task like this one would from now on count differently.
    pub fn observe(&mut self, observation: &Observation) -> bool {
        let success = Success::of(observation).filter(|_| observation.outcome == Outcome::Succeeded);
        let Some(success) = success else { return false };
        let outcome = |model: &Self| {
            model.estimate_at(success.log_input).map(|learned| (learned.counts_as, learned.most_at_once))
        };
        let before = outcome(self);
        if self.window.len() == WINDOW {
            self.window.pop_front();
        }
        self.window.push_back(success);
        self.crowding.observe(observation);
        outcome(self) != before
    }

    /// Returns the estimate for a task like the kind's latest.
    pub fn latest(&self) -> Option<LearnedCpus> {
        self.estimate_at(self.window.back()?.log_input)
    }

    pub fn estimate(&self, input: Option<Bytes>) -> Option<LearnedCpus> {
        self.estimate_at(log_size(input))
    }

    fn estimate_at(&self, log_input: f64) -> Option<LearnedCpus> {
        let largest = self.window.iter().map(|success| success.log_input).reduce(f64::max)?;
        // A success counts by how long it loaded its node, how recent it is, and how alike its input was.
        let (mut total, mut sum, mut sum_of_squares, mut recency) = (0.0, 0.0, 0.0, 1.0);
        for success in self.window.iter().rev() {
            let distance = success.log_input - log_input;
            let weight = success.seconds * recency / (1.0 + distance * distance).powi(3);
            total += weight;
            sum += weight * success.demand;
            sum_of_squares += weight * success.demand * success.demand;
            recency *= FADING;
        }
        let demand = sum / total;
        let deviation = (sum_of_squares / total - demand * demand).max(0.0).sqrt();
        // A kind that is only sometimes light gets a margin, but that alone does not take it beyond one cpu.
        let counts_as = rounded(demand.max((demand + deviation / 2.0).min(1.0)));
        let is_light = counts_as < Cpus::ONE;
        if is_light && log_input > largest + MOST_EXTRAPOLATION.ln() {
            return None;
        }
        let most_at_once = self.crowding.most_at_once().filter(|_| is_light);
        Some(LearnedCpus { successes: self.window.len(), demand, counts_as, most_at_once })
    }
}
