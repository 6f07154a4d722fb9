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
    /// For each row, the reservations tried. The last one held it. A row that is not a success with a
    /// measured peak has only the one that it would have started with.
    pub reservations: Vec<Vec<Bytes>>,
    pub overall: Totals,
    pub kinds: BTreeMap<String, Totals>,
}

/// Wastage is in byte-seconds, so a row without a duration adds none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// Successes with a measured peak. Only these count towards memory.
    pub tasks: u64,
    pub failed_attempts: u64,
    pub wastage: f64,
    /// The tasks that have a request, and our wastage on those alone.
    pub requested_tasks: u64,
    pub wastage_where_requested: f64,
    /// What the requests would have come to, doubled after each failure.
    pub request_wastage: f64,
    pub request_failed_attempts: u64,
    /// Over the successes that had both an estimate and a duration.
    pub duration_error_seconds: f64,
    pub duration_seconds: f64,
}

impl Totals {
    /// The sum of the errors over the sum of the durations.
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
            let doubled = |last: &Bytes| (*last < need).then(|| last.times(2.0).min(replayed.largest));
            let tried: Vec<_> = std::iter::successors(Some(request.min(replayed.largest)), doubled).collect();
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
    /// The node that it ended on.
    largest: Bytes,
    duration: Option<Duration>,
}

/// Asks and tells the predictor what the scheduler would, attempt by attempt.
fn replay(predictor: &mut Predictor, kind: &Kind, row: &Observation, node_memory: Bytes) -> Replayed {
    let mut query = Query::before(row, node_memory);
    let duration = expected_duration(predictor, kind, row);
    let (need, mut tried) = (measured_need(row), Vec::new());
    loop {
        let unlearned = || request(row).unwrap_or(node_memory.times(FAIR_SHARE));
        let learned = predictor.memory(kind, &query).map(|estimate| estimate.ladder[0]);
        let reserved = learned.unwrap_or_else(unlearned).min(query.largest);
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
            // The row did run somewhere, so there is a larger node.
            query.largest = query.largest.times(2.0);
        }
    }
}

/// For the node and the company that the row had, as far as they are recorded.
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
    row.need().filter(|need| row.outcome == Outcome::Succeeded && *need > Bytes::ZERO)
}

fn request(row: &Observation) -> Option<Bytes> {
    row.requested_bytes.filter(|request| *request > Bytes::ZERO)
}
