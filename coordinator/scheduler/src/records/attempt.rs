//! The stored state of an attempt.

use std::time::Duration;

use highwater_common::api;
use highwater_common::attempt_span::{AttemptSpan, SpanState};
use highwater_common::curve::Curve;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Cap, Group};
use highwater_common::units::{Time, duration};
use serde::{Deserialize, Serialize};

use crate::amount::Amount;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub id: AttemptId,
    /// The part that users see.
    pub shown: api::Attempt,
    pub cap: Cap,
    pub group: Group,
    /// What was claimed on the node at the start. Attempts with [`Cap::Shared`] share one claim.
    pub claim: Amount,
    pub threads: u64,
    #[serde(default, with = "duration::optional_seconds")]
    pub expected: Option<Duration>,
    pub log_length: u64,
    /// Memory over time, from the node's reports, so a brief attempt has none. It is stored when the attempt ends.
    #[serde(default, skip_serializing_if = "Curve::is_empty")]
    pub curve: Curve,
    /// The cap and the threads of each step of a `pipe`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<(Cap, u64)>,
}

impl AttemptRecord {
    /// Whether the attempt shares one cap and one claim with the rest of its `full-parallel` stage on its node.
    pub fn shares_cap(&self) -> bool {
        matches!(self.cap, Cap::Shared { .. })
    }

    /// Fills in how the attempt ended.
    pub(crate) fn complete(&mut self, result: &AttemptResult, now: Time) {
        let shown = &mut self.shown;
        shown.outcome = Some(result.outcome);
        shown.exit_code = result.exit_code;
        shown.signal = result.signal;
        shown.reason.clone_from(&result.reason);
        shown.log_tail.clone_from(&result.log_tail);
        shown.notices = result.notices.iter().map(|notice| notice.text.clone()).collect();
        shown.peak_bytes = result.peak;
        shown.jvm = result.jvm;
        shown.cpu_time_s = result.cpu_time.map(|time| time.as_secs_f64());
        // The node reports only a duration, so neither its clock nor a late report can shift the end.
        let measured_end = shown.started_at + result.duration;
        shown.ended_at = Some(if result.duration.is_zero() { now } else { now.min(measured_end) });
        for (shown, step) in shown.steps.iter_mut().zip(&result.steps) {
            shown.outcome = Some(step.outcome);
            shown.exit_code = step.exit_code;
            shown.signal = step.signal;
            shown.peak_bytes = step.peak;
            shown.cpu_time_s = step.cpu_time.map(|time| time.as_secs_f64());
        }
        self.log_length = result.log_length;
    }
}

impl From<AttemptRecord> for AttemptSpan {
    fn from(AttemptRecord { id, shown, curve, .. }: AttemptRecord) -> Self {
        Self {
            run: id.run,
            task: id.task,
            node: shown.node,
            state: shown.outcome.map_or(SpanState::Running, SpanState::Ended),
            start: shown.started_at,
            end: shown.ended_at,
            reserved: shown.reserved_bytes,
            used: shown.peak_bytes,
            cpu_seconds: shown.cpu_time_s,
            curve,
        }
    }
}
