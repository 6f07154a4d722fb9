//! One kind's memory: what its successes, its failures and its requests say of the next task's need.

mod budget;
mod ladder;

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;

pub use budget::{Budget, Price};

use crate::forecast::{Forecaster, Place, Quantity, Sample};
use crate::{MemoryEstimate, Query, WINDOW};
use ladder::{Problem, log};

/// Wastage is bytes × time, so a run's stake is its duration, and its weight is this power of that.
const WEIGHT_POWER: f64 = 0.4;
/// A repeat of earlier runs is first given at most this many times the most that they needed.
const REPEAT_MARGIN: f64 = 1.2;
/// After a repeat has needed more than that, so many must keep within it before the rule holds again.
const REPEATS_TO_TRUST: u8 = 8;
/// A lower bound holds for tasks that are no more than this far below it on any axis.
const BOUND_TOLERANCE: f64 = 0.1;
/// A lower bound that nothing has confirmed or refuted lapses after this many successes.
const BOUND_SUCCESSES: u8 = 16;
/// A JVM's need is a loose bound if it had this many times as much, since garbage then counts as live.
const LOOSE: f64 = 1.3;
const MOST_LOOSE: usize = 16;

/// An attempt ran out of memory, and it is not yet known how much it needs.
#[derive(Clone, Debug)]
struct LowerBound {
    bytes: Bytes,
    place: Place,
    successes_since: u8,
}

impl LowerBound {
    fn covers(&self, place: &Place) -> bool {
        is_about_as_large(place, &self.place)
    }
}

/// Or larger, on every axis.
fn is_about_as_large(place: &Place, other: &Place) -> bool {
    let gap = |axis| Some(other.along(axis)? - place.along(axis)?);
    (0..place.axes()).filter_map(gap).all(|gap| gap <= BOUND_TOLERANCE)
}

/// What estimates depend on besides the forecast. It is renewed only with the kind's revision.
#[derive(Clone, Copy, Debug, Default)]
struct Terms {
    price: Price,
    trusts_request: bool,
    trusts_repeats: bool,
}

#[derive(Clone, Debug)]
pub struct MemoryModel {
    pub forecaster: Forecaster,
    bound: Option<Box<LowerBound>>,
    /// The latest samples that are loose bounds, by number, with the reservations that they had.
    loose: Vec<(u64, Bytes)>,
    /// How many more runs must keep within their request, or within the runs that they repeat, for trust.
    request_doubt: usize,
    repeat_doubt: u8,
    terms: Terms,
}

impl Default for MemoryModel {
    fn default() -> Self {
        let forecaster = Forecaster::new(Quantity::Memory);
        Self {
            forecaster,
            bound: None,
            loose: Vec::new(),
            request_doubt: 0,
            repeat_doubt: 0,
            terms: Terms::default(),
        }
    }
}

impl MemoryModel {
    /// Returns whether estimates have changed.
    pub fn observe(&mut self, place: &Place, observation: &Observation) -> bool {
        let Some(need) = observation.need().filter(|need| *need > Bytes::ZERO) else { return false };
        match observation.outcome {
            Outcome::Succeeded => self.learn(place, need, observation),
            Outcome::OutOfMemory => self.raise_bound(place, need),
            _ => false,
        }
    }

    fn learn(&mut self, place: &Place, need: Bytes, observation: &Observation) -> bool {
        let was_over_request = observation.requested_bytes.is_some_and(|requested| need > requested);
        self.request_doubt = if was_over_request { WINDOW } else { self.request_doubt.saturating_sub(1) };
        if let Some(most) = self.most_for_repeat(place) {
            let was_over = log(need) > most;
            self.repeat_doubt = if was_over { REPEATS_TO_TRUST } else { self.repeat_doubt.saturating_sub(1) };
        }
        let seconds = observation.duration.map(|duration| duration.as_secs_f64());
        let stake = 1.0 + seconds.unwrap_or(0.0);
        let sample =
            Sample { place: place.clone(), value: log(need), weight: stake.powf(WEIGHT_POWER), stake };
        let has_tightened = self.tighten(place, observation);
        self.forecaster.judge(&sample);
        let has_changed = self.forecaster.add(sample, seconds);

        let lifted = self.bound.take_if(|bound| {
            bound.successes_since += 1;
            need >= bound.bytes || bound.covers(place) || bound.successes_since >= BOUND_SUCCESSES
        });
        let is_urgent = lifted.is_some() || has_tightened;
        if is_urgent {
            self.forecaster.settle();
        }
        has_changed || is_urgent
    }

    /// Replaces loose bounds by what a like task has needed in less memory. Returns whether any was.
    fn tighten(&mut self, place: &Place, observation: &Observation) -> bool {
        let (Some(need), Some(reserved)) = (observation.need_bytes, observation.reserved_bytes) else {
            return false;
        };
        // A heap that took in spare memory had more than its reservation.
        let reserved = reserved.max(observation.peak_bytes.unwrap_or_default());
        let mut has_tightened = false;
        for (serial, _) in self.loose.iter().filter(|(_, earlier)| *earlier > reserved) {
            has_tightened |=
                self.forecaster.correct(*serial, log(need), |earlier| is_about_as_large(place, earlier));
        }
        if reserved > need.times(LOOSE) {
            self.loose.drain(..self.loose.len().saturating_sub(MOST_LOOSE - 1));
            self.loose.push((self.forecaster.next_serial(), reserved));
        }
        has_tightened
    }

    fn raise_bound(&mut self, place: &Place, bytes: Bytes) -> bool {
        let is_news = self.bound.as_ref().is_none_or(|bound| bytes > bound.bytes);
        if is_news {
            self.bound = Some(Box::new(LowerBound { bytes, place: place.clone(), successes_since: 0 }));
        }
        is_news
    }

    pub fn renew_terms(&mut self, price: Price) {
        self.terms =
            Terms { price, trusts_request: self.request_doubt == 0, trusts_repeats: self.repeat_doubt == 0 };
    }

    pub fn lower_bound(&self) -> Option<Bytes> {
        self.bound.as_ref().map(|bound| bound.bytes)
    }

    /// `None` unless the window has runs at this very place.
    fn most_for_repeat(&self, place: &Place) -> Option<f64> {
        let repeated = self.forecaster.window().iter().filter(|sample| sample.place == *place);
        repeated.map(|sample| sample.value).reduce(f64::max).map(|most| most + REPEAT_MARGIN.ln())
    }

    /// `seconds` is how long the task is expected to take.
    pub fn estimate(&mut self, place: &Place, query: &Query, seconds: Option<f64>) -> Option<MemoryEstimate> {
        // Another task's failure must not put this one beyond what it can be given.
        let bound = self.bound.as_ref().filter(|bound| bound.covers(place));
        let bound = bound.map(|bound| bound.bytes.min(Bytes(query.largest.0.saturating_sub(1))));
        let exceeded = query.exceeded.max(bound);
        let Some(need) = self.forecaster.forecast(place) else {
            let ladder = ladder::blind(exceeded?, query.requested, query.largest);
            return Some(MemoryEstimate { typical: ladder[0], ladder, observations: 0 });
        };
        let typical = need.typical().exp();
        let problem = Problem {
            need: &need,
            requested: query.requested,
            trusts_request: self.terms.trusts_request && exceeded < query.requested,
            exceeded,
            most_at_first: self.most_for_repeat(place).filter(|_| self.terms.trusts_repeats),
            largest: query.largest,
            failure_price: self.terms.price.for_task(typical, query.requested, seconds),
        };
        Some(MemoryEstimate {
            ladder: problem.solve(),
            typical: Bytes::from_f64(typical.round()).max(exceeded.unwrap_or_default()),
            observations: self.forecaster.window().len(),
        })
    }
}
