//! Prints the result of a backtest.

use std::collections::BTreeMap;

use highwater_common::units::Bytes;
use highwater_common::wording::{counted, percent};
use highwater_predictor::backtest::{Report, Totals};
use serde::Serialize;

use super::{line, or_dash, table};

const MAX_KINDS_SHOWN: usize = 20;

#[derive(Serialize)]
struct Score {
    tasks: u64,
    wastage_gib_h: f64,
    failed_attempts: u64,
    /// The sum of the errors divided by the sum of the durations.
    duration_error: Option<f64>,
    /// `None` if no row has a request.
    requests: Option<Requests>,
}

/// How the users' requests compare with learning, on the tasks that have a request.
#[derive(Serialize)]
struct Requests {
    tasks: u64,
    wastage_gib_h: f64,
    failed_attempts: u64,
    learned_wastage_gib_h: f64,
}

#[derive(Serialize)]
pub struct Summary<'a> {
    #[serde(flatten)]
    overall: Score,
    kinds: BTreeMap<&'a str, Score>,
}

fn gib_hours(byte_seconds: f64) -> f64 {
    byte_seconds / Bytes::gib(3600).as_f64()
}

impl From<&Totals> for Score {
    fn from(totals: &Totals) -> Self {
        let requests = Requests {
            tasks: totals.requested_tasks,
            wastage_gib_h: gib_hours(totals.request_wastage),
            failed_attempts: totals.request_failed_attempts,
            learned_wastage_gib_h: gib_hours(totals.wastage_where_requested),
        };
        Self {
            tasks: totals.tasks,
            wastage_gib_h: gib_hours(totals.wastage),
            failed_attempts: totals.failed_attempts,
            duration_error: totals.duration_error(),
            requests: (requests.tasks > 0).then_some(requests),
        }
    }
}

impl<'a> Summary<'a> {
    pub fn of(report: &'a Report) -> Self {
        let kinds = report.kinds.iter().map(|(name, totals)| (name.as_str(), totals.into()));
        Self { overall: (&report.overall).into(), kinds: kinds.collect() }
    }

    pub fn print(&self) {
        let mut kinds: Vec<_> = self.kinds.iter().map(|(name, score)| (*name, score)).collect();
        kinds.sort_by(|a, b| b.1.wastage_gib_h.total_cmp(&a.1.wastage_gib_h));
        let row = |(name, score): (&str, &Score)| {
            [
                name.into(),
                score.tasks.to_string(),
                format!("{:.2}", score.wastage_gib_h),
                or_dash(score.requests.as_ref().map(|requests| format!("{:.2}", requests.wastage_gib_h))),
                score.failed_attempts.to_string(),
                or_dash(score.duration_error.map(percent)),
            ]
        };
        let rows = kinds.iter().copied().take(MAX_KINDS_SHOWN).chain([("(all)", &self.overall)]).map(row);
        table(["KIND", ">TASKS", ">WASTED GiB-h", ">BY REQUESTS", ">FAILED ATTEMPTS", ">TIME ERROR"], rows);
        if kinds.len() > MAX_KINDS_SHOWN {
            line(format_args!(
                "These are the {MAX_KINDS_SHOWN} kinds of {} that waste most. --json has them all.",
                kinds.len()
            ));
        }
        if let Some(Requests { tasks, wastage_gib_h, failed_attempts, learned_wastage_gib_h }) =
            &self.overall.requests
        {
            line(format_args!(
                "\nOn the {} with a request, learning wastes {learned_wastage_gib_h:.2} GiB-h. The requests waste \
                 {wastage_gib_h:.2} GiB-h, with {}.",
                counted(*tasks, "task"),
                counted(*failed_attempts, "failed attempt")
            ));
        }
    }
}
