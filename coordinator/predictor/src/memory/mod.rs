//! The model of one kind's memory, which learns from successes, from attempts that ran out of memory, and from
//! users' requests.

mod budget;
mod doubt;
mod ladder;

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;

pub use budget::FailureBudget;

use crate::forecast::{Forecaster, Position, Quantity, Sample, WINDOW};
use crate::relatives::{Expectation, FIRST_RUNS, Profile, excess};
use crate::{MemoryEstimate, Query};
use budget::FailurePrice;
use doubt::{Doubt, Evidence};
use ladder::{Problem, log};

/// Wastage is bytes × time, so long attempts matter more. The error in forecasting an attempt is weighted by its
/// duration, and the attempt's weight in a distribution is its duration to this power.
const WEIGHT_POWER: f64 = 0.4;
/// A repeat is a task with the same input size and features as earlier runs. Its first rung is at most this many
/// times the most that those runs needed.
const REPEAT_MARGIN: f64 = 1.2;
/// After a repeat has exceeded that margin, this many must keep within it before the limit applies again.
const REPEATS_TO_TRUST: u8 = 8;
/// A lower bound also applies to tasks that are smaller than the failed one by up to this, on the log scale of each
/// axis.
const BOUND_TOLERANCE: f64 = 0.1;
/// A lower bound that nothing has confirmed or refuted lapses after this many successes.
const BOUND_SUCCESSES: u8 = 16;
/// A JVM's measured need is only a loose upper bound if the JVM was given this many times as much, because
/// uncollected garbage then counts as live.
const LOOSE_RATIO: f64 = 1.3;
const MAX_LOOSE_SAMPLES: usize = 16;

/// The size at which an attempt ran out of memory, kept until a success shows how much is needed.
#[derive(Clone, Debug)]
struct LowerBound {
    bytes: Bytes,
    position: Position,
    successes_since: u8,
}

impl LowerBound {
    fn covers(&self, position: &Position) -> bool {
        is_about_as_large(position, &self.position)
    }
}

/// Returns whether `position` is about as large as `other`, or larger, on every axis that both have.
fn is_about_as_large(position: &Position, other: &Position) -> bool {
    let gap = |axis| Some(other.along(axis)? - position.along(axis)?);
    (0..position.axes()).filter_map(gap).all(|gap| gap <= BOUND_TOLERANCE)
}

/// What estimates depend on besides the forecast. It changes only when the kind's revision does.
#[derive(Clone, Copy, Debug, Default)]
struct Assumptions {
    price: FailurePrice,
    /// How far a short history is distrusted, from 0 to 1. It is 1 if a request limits what a wide margin can cost,
    /// and otherwise grows with the number of related kinds.
    caution: f64,
    expectation: Expectation,
    trusts_request: bool,
    trusts_repeats: bool,
}

#[derive(Clone, Debug)]
pub struct MemoryModel {
    pub forecaster: Forecaster,
    bound: Option<Box<LowerBound>>,
    /// The serial numbers and reservations of the latest samples that are loose bounds.
    loose_samples: Vec<(u64, Bytes)>,
    /// How many more runs must keep within their request before requests are trusted again.
    runs_to_trust_request: usize,
    /// How many more repeats must keep within [`REPEAT_MARGIN`] before that limit applies again.
    runs_to_trust_repeats: u8,
    assumptions: Assumptions,
    profile: Profile,
}

impl Default for MemoryModel {
    fn default() -> Self {
        let forecaster = Forecaster::new(Quantity::Memory);
        Self {
            forecaster,
            bound: None,
            loose_samples: Vec::new(),
            runs_to_trust_request: 0,
            runs_to_trust_repeats: 0,
            assumptions: Assumptions::default(),
            profile: Profile::default(),
        }
    }
}

impl MemoryModel {
    /// Returns whether estimates have changed.
    pub fn observe(&mut self, position: &Position, observation: &Observation) -> bool {
        let Some(need) = observation.need().filter(|need| *need > Bytes::ZERO) else { return false };
        let has_changed = match observation.outcome {
            _ if observation.is_lower_bound() => self.raise_bound(position, need),
            Outcome::Succeeded => self.learn(position, need, observation),
            _ => return false,
        };
        self.profile.largest.include(need, observation);
        has_changed
    }

    /// Returns what the kind lends to related kinds, or `None` until an attempt has been measured.
    pub fn profile(&self) -> Option<Profile> {
        (self.profile.largest.need > Bytes::ZERO).then_some(self.profile)
    }

    fn learn(&mut self, position: &Position, need: Bytes, observation: &Observation) -> bool {
        let was_over_request = observation.requested_bytes.is_some_and(|requested| need > requested);
        self.runs_to_trust_request =
            if was_over_request { WINDOW } else { self.runs_to_trust_request.saturating_sub(1) };
        if let Some(most) = self.repeat_limit(position) {
            let was_over = log(need) > most;
            self.runs_to_trust_repeats =
                if was_over { REPEATS_TO_TRUST } else { self.runs_to_trust_repeats.saturating_sub(1) };
            if position.is_unknown() {
                *self.profile.has_unlike_tasks.get_or_insert(false) |= excess(most, log(need)) > 0.0;
            }
        }
        let seconds = observation.duration.map(|duration| duration.as_secs_f64());
        let loss_weight = 1.0 + seconds.unwrap_or(0.0);
        let sample = Sample {
            position: position.clone(),
            value: log(need),
            weight: loss_weight.powf(WEIGHT_POWER),
            loss_weight,
        };
        let has_tightened = self.tighten(position, observation);
        let forecast = self.forecaster.score(&sample);
        let has_changed = self.forecaster.add(sample, seconds);
        if let Some(forecast) = forecast.filter(|_| self.forecaster.window().len() <= FIRST_RUNS) {
            self.profile.include_error(forecast, log(need));
            self.profile.power = self.forecaster.measured_power();
        }

        let is_bound_lifted = self.lift_bound(position, need);
        let is_urgent = is_bound_lifted || has_tightened;
        if is_urgent {
            self.forecaster.flush();
        }
        has_changed || is_urgent
    }

    /// Lowers earlier loose bounds to this attempt's need, if the attempt was as large a task and had less memory.
    /// Returns whether any was lowered.
    fn tighten(&mut self, position: &Position, observation: &Observation) -> bool {
        let (Some(need), Some(reserved)) = (observation.need_bytes, observation.reserved_bytes) else {
            return false;
        };
        // A heap that grew into spare memory had more than its reservation.
        let reserved = reserved.max(observation.peak_bytes.unwrap_or_default());
        let mut has_tightened = false;
        for (serial, _) in self.loose_samples.iter().filter(|(_, earlier)| *earlier > reserved) {
            has_tightened |=
                self.forecaster.correct(*serial, log(need), |earlier| is_about_as_large(position, earlier));
        }
        if reserved > need.times(LOOSE_RATIO) {
            self.loose_samples.drain(..self.loose_samples.len().saturating_sub(MAX_LOOSE_SAMPLES - 1));
            self.loose_samples.push((self.forecaster.next_serial(), reserved));
        }
        has_tightened
    }

    /// Counts a success against the lower bound. Returns whether the bound has ended as a result.
    fn lift_bound(&mut self, position: &Position, need: Bytes) -> bool {
        let Some(bound) = &mut self.bound else { return false };
        bound.successes_since += 1;
        let has_ended =
            need >= bound.bytes || bound.covers(position) || bound.successes_since >= BOUND_SUCCESSES;
        if has_ended {
            self.bound = None;
        }
        has_ended
    }

    fn raise_bound(&mut self, position: &Position, bytes: Bytes) -> bool {
        let is_higher = self.bound.as_ref().is_none_or(|bound| bytes > bound.bytes);
        if is_higher {
            self.bound = Some(Box::new(LowerBound { bytes, position: position.clone(), successes_since: 0 }));
        }
        is_higher
    }

    pub fn renew_assumptions(&mut self, budget: &FailureBudget, expectation: Expectation) {
        let keeps_within_requests = self.profile.largest.share_of_request.is_some_and(|share| share <= 1.0);
        let caution = if keeps_within_requests { 1.0 } else { expectation.weight() };
        self.forecaster.assume_power(expectation.power);
        self.assumptions = Assumptions {
            price: budget.price(caution),
            caution,
            expectation,
            trusts_request: self.runs_to_trust_request == 0,
            trusts_repeats: self.runs_to_trust_repeats == 0,
        };
    }

    pub fn lower_bound(&self) -> Option<Bytes> {
        self.bound.as_ref().map(|bound| bound.bytes)
    }

    /// Returns the log of the limit on a repeat's first rung, or `None` if the task repeats no run in the window.
    fn repeat_limit(&self, position: &Position) -> Option<f64> {
        let repeated = self.forecaster.window().iter().filter(|sample| sample.position == *position);
        repeated.map(|sample| sample.value).reduce(f64::max).map(|most| most + REPEAT_MARGIN.ln())
    }

    /// `seconds` is how long the task is expected to take.
    pub fn estimate(
        &mut self,
        position: &Position,
        query: &Query,
        seconds: Option<f64>,
    ) -> Option<MemoryEstimate> {
        // Another task's failure must not raise this task's first rung above what it can be given.
        let bound = self.bound.as_ref().filter(|bound| bound.covers(position));
        let bound = bound.map(|bound| bound.bytes.min(Bytes(query.largest.0.saturating_sub(1))));
        let exceeded = query.exceeded.max(bound);
        let Some(need) = self.forecaster.forecast(position) else {
            let ladder = ladder::without_forecast(exceeded?, query.requested, query.largest);
            return Some(MemoryEstimate { typical: ladder[0], ladder, observations: 0 });
        };
        let typical = need.typical().exp();
        let Assumptions { caution, expectation, trusts_repeats, .. } = self.assumptions;
        let runs = self.forecaster.window().len();
        let (own_spread, beyond) = self.forecaster.spread_and_beyond(position)?;
        let evidence = Evidence { runs, own_spread, caution, pipeline_spread: expectation.spread, beyond };
        let may_be_unlike = expectation.has_unlike_tasks && position.is_unknown() && runs < FIRST_RUNS;
        let problem = Problem {
            need: &need,
            doubt: Doubt::around(need.typical(), &evidence),
            requested: query.requested,
            trusts_request: self.assumptions.trusts_request && exceeded < query.requested,
            exceeded,
            max_first_rung: self.repeat_limit(position).filter(|_| trusts_repeats && !may_be_unlike),
            largest: query.largest,
            failure_price: self.assumptions.price.for_task(typical, query.requested, seconds),
        };
        Some(MemoryEstimate {
            ladder: problem.solve(),
            typical: Bytes::from_f64(typical.round()).max(exceeded.unwrap_or_default()),
            observations: runs,
        })
    }
}
