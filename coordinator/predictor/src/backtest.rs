//! Replays a history through a [`Predictor`] that starts from nothing, and counts what it would have wasted.
//!
//! A success wastes (reservation − need) × duration. An attempt that is too small wastes its whole
//! reservation × duration, and the task is tried again.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::units::Bytes;

use crate::{Predictor, Query};

/// The size of node that published figures assume.
pub const NODE_MEMORY: Bytes = Bytes::gib(128);
/// With no history and no request, a task starts with this share of a node.
const FAIR_SHARE: f64 = 1.0 / 16.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// For each row, the reservations that were tried, of which the last was large enough. A row that is not a
    /// success with a measured peak has only its first reservation.
    pub reservations: Vec<Vec<Bytes>>,
    pub overall: Totals,
    pub kinds: BTreeMap<String, Totals>,
}

/// Wastage is in byte-seconds, so a row without a duration adds none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// The number of successes with a measured peak. Only these count in the memory figures.
    pub tasks: u64,
    pub failed_attempts: u64,
    pub wastage: f64,
    /// The number of tasks for which the user requested memory.
    pub requested_tasks: u64,
    /// The predictor's wastage on the tasks that have a request.
    pub wastage_where_requested: f64,
    /// The wastage of reserving each request, and doubling it after each failure.
    pub request_wastage: f64,
    pub request_failed_attempts: u64,
    /// The sum of the absolute errors, over the successes that have both an estimate and a duration.
    pub duration_error_seconds: f64,
    /// The sum of the durations of those same successes.
    pub duration_seconds: f64,
}

impl Totals {
    /// Returns the sum of the errors divided by the sum of the durations.
    pub fn duration_error(&self) -> Option<f64> {
        (self.duration_seconds > 0.0).then(|| self.duration_error_seconds / self.duration_seconds)
    }

    fn add(&mut self, row: &Observation, replayed: &Replayed) {
        if row.outcome != Outcome::Succeeded {
            return;
        }
        if let (Some(actual), Some(expected)) = (row.duration, replayed.duration) {
            self.duration_error_seconds += actual.abs_diff(expected).as_secs_f64();
            self.duration_seconds += actual.as_secs_f64();
        }
        let Some(need) = measured_need(row) else { return };
        let seconds = row.duration.unwrap_or_default().as_secs_f64();
        let wastage =
            |tried: &[Bytes]| (tried.iter().map(|size| size.as_f64()).sum::<f64>() - need.as_f64()) * seconds;
        self.tasks += 1;
        self.failed_attempts += replayed.tried.len() as u64 - 1;
        self.wastage += wastage(&replayed.tried);
        if let Some(request) = request(row) {
            let mut reserved = request.min(replayed.largest);
            let mut tried = vec![reserved];
            while reserved < need {
                reserved = reserved.times(2.0).min(replayed.largest);
                tried.push(reserved);
            }
            self.requested_tasks += 1;
            self.wastage_where_requested += wastage(&replayed.tried);
            self.request_wastage += wastage(&tried);
            self.request_failed_attempts += tried.len() as u64 - 1;
        }
    }
}

/// Replays rows of (kind, observation) in order, on nodes with `node_memory`.
pub fn run<'a>(rows: impl IntoIterator<Item = (&'a str, &'a Observation)>, node_memory: Bytes) -> Report {
    let (mut predictor, mut report) = (Predictor::default(), Report::default());
    for (name, row) in rows {
        let kind = Kind { owner: None, name: name.to_owned() };
        let replayed = replay(&mut predictor, &kind, row, node_memory.max(Bytes(1)));
        report.overall.add(row, &replayed);
        report.kinds.entry(kind.name).or_default().add(row, &replayed);
        report.reservations.push(replayed.tried);
    }
    report
}

struct Replayed {
    tried: Vec<Bytes>,
    /// The memory of the node on which the task succeeded.
    largest: Bytes,
    duration: Option<Duration>,
}

/// Replays one row attempt by attempt, with the queries and observations that the scheduler would make.
fn replay(predictor: &mut Predictor, kind: &Kind, row: &Observation, node_memory: Bytes) -> Replayed {
    let mut query = Query::before(row, node_memory);
    let duration = expected_duration(predictor, kind, row);
    let (need, mut tried) = (measured_need(row), Vec::new());
    let guess = request(row).unwrap_or(node_memory.times(FAIR_SHARE));
    loop {
        let learned = predictor.memory(kind, &query).map(|estimate| estimate.next_reservation(guess));
        let borrowed = || Some(predictor.borrow(kind, &query, guess)?.bytes);
        let reserved = learned.or_else(borrowed).unwrap_or(guess).min(query.largest);
        tried.push(reserved);
        let attempt = Observation { reserved_bytes: need.and(Some(reserved)), ..row.clone() };
        if need.is_none_or(|need| need <= reserved) {
            predictor.observe(kind, &attempt);
            predictor.fit_now();
            return Replayed { tried, largest: query.largest, duration };
        }
        let (outcome, peak_bytes) = (Outcome::OutOfMemory, Some(reserved));
        predictor.observe(kind, &Observation { outcome, peak_bytes, need_bytes: None, ..attempt });
        query.exceeded = Some(reserved);
        if reserved == query.largest {
            // The task did succeed somewhere, so a larger node must exist.
            query.largest = query.largest.times(2.0);
        }
    }
}

/// Estimates a row's duration, allowing for its node and the load there if the row records them.
pub(crate) fn expected_duration(
    predictor: &mut Predictor,
    kind: &Kind,
    row: &Observation,
) -> Option<Duration> {
    let query = Query::before(row, Bytes::MAX);
    let estimate = match &row.node {
        Some(node) => predictor.duration_on(kind, &query, node, row.co_running.unwrap_or(f64::NAN)),
        None => predictor.duration(kind, &query),
    };
    Some(estimate?.mean)
}

pub(crate) fn measured_need(row: &Observation) -> Option<Bytes> {
    row.need().filter(|need| row.outcome == Outcome::Succeeded && !row.was_short && *need > Bytes::ZERO)
}

fn request(row: &Observation) -> Option<Bytes> {
    row.requested_bytes.filter(|request| *request > Bytes::ZERO)
}
