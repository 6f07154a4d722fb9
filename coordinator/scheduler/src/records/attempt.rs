//! The stored state of an attempt.

use std::time::Duration;

use highwater_common::api::{self, Window};
use highwater_common::attempt_span::{AttemptSpan, Pauses, SpanState};
use highwater_common::curve::Curve;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Cap, Group, Usage};
use highwater_common::units::{Time, duration};
use serde::{Deserialize, Serialize};

use crate::amount::Amount;
use crate::memory_forecast::MemoryForecast;

/// Timelines show this many of an attempt's pauses: the longest.
const MOST_PAUSES_KEPT: usize = 8;
/// Less paused time than this is only the rounding in a report.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub id: AttemptId,
    /// The part that users see.
    pub shown: api::Attempt,
    pub cap: Cap,
    pub group: Group,
    /// What was claimed on the node at the start. Attempts with [`Cap::Shared`] share one claim.
    pub claim: Amount,
    /// Present if the attempt's memory is reserved along a forecast. `claim` then has its likely peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forecast: Option<MemoryForecast>,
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
    /// When the attempt was paused, in order. It is stored when the attempt ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pause_periods: Vec<Window>,
}

impl AttemptRecord {
    /// Whether the attempt shares one cap and one claim with the rest of its `full-parallel` stage on its node.
    pub fn shares_cap(&self) -> bool {
        matches!(self.cap, Cap::Shared { .. })
    }

    /// Returns how long the attempt has been paused in all, as far as its node has reported.
    pub fn paused_for(&self) -> Duration {
        duration::from_seconds(self.shown.paused_s)
    }

    pub fn pauses(&self) -> Pauses {
        Pauses { total: self.paused_for(), periods: self.pause_periods.clone(), present: self.shown.pause }
    }

    /// Takes in what a report says of the attempt's pauses. Returns how much paused time that has added.
    pub(crate) fn note_pauses(&mut self, usage: &Usage) -> Duration {
        let reported_at = self.shown.started_at + usage.age;
        let (earlier_pause, added) = (self.shown.pause, usage.paused_for.saturating_sub(self.paused_for()));
        // The part of the added time that is not the present pause's belongs to pauses that have ended.
        let in_ended_pauses = added.saturating_sub(usage.pause.map_or(Duration::ZERO, |pause| pause.lasted));
        let start_of_present = usage.pause.map(|pause| reported_at - pause.lasted);
        if in_ended_pauses >= SHORTEST_PAUSE {
            match self.pause_periods.last_mut().filter(|_| earlier_pause.is_some()) {
                Some(last) => last.end = last.end + in_ended_pauses,
                None => {
                    let end = start_of_present.unwrap_or(reported_at);
                    self.add_pause_period(Window { start: end - in_ended_pauses, end });
                }
            }
        }
        let mut present = None;
        if let Some((start, pause)) = start_of_present.zip(usage.pause) {
            let is_same_pause = |last: &&mut Window| earlier_pause.is_some() && start <= last.end;
            match self.pause_periods.last_mut().filter(is_same_pause) {
                Some(last) => last.end = reported_at,
                None => self.add_pause_period(Window { start, end: reported_at }),
            }
            let since = self.pause_periods.last().map_or(start, |last| last.start);
            present = Some(api::Pause { since, wants_bytes: pause.wants });
        }
        self.shown.pause = present;
        self.shown.paused_s = self.shown.paused_s.max(usage.paused_for.as_secs_f64());
        added
    }

    fn add_pause_period(&mut self, period: Window) {
        self.shown.pauses += 1;
        let periods = &mut self.pause_periods;
        if periods.len() == MOST_PAUSES_KEPT
            && let Some(shortest) = (0..periods.len()).min_by_key(|at| periods[*at].end - periods[*at].start)
        {
            periods.remove(shortest);
        }
        periods.push(period);
    }

    /// Returns what its node must have free to start the attempt.
    pub fn at_start(&self) -> Amount {
        let memory = self.forecast.map_or(self.claim.memory, |forecast| forecast.at_start());
        Amount { memory, ..self.claim.clone() }
    }

    /// Fills in how the attempt ended.
    pub(crate) fn complete(&mut self, result: &AttemptResult, now: Time) {
        // An attempt may end while it is paused, and a lost one has only what was last reported of it.
        let unreported = result.paused.saturating_sub(self.paused_for());
        let shown = &mut self.shown;
        if let Some(last) = self.pause_periods.last_mut().filter(|_| shown.pause.is_some()) {
            last.end = last.end + unreported;
        }
        shown.pause = None;
        shown.paused_s = shown.paused_s.max(result.paused.as_secs_f64());
        if result.pauses > 0 {
            shown.pauses = result.pauses;
        }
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
    fn from(record: AttemptRecord) -> Self {
        let pauses = record.pauses();
        let AttemptRecord { id, shown, curve, forecast, .. } = record;
        Self {
            run: id.run,
            task: id.task,
            node: shown.node,
            state: shown.outcome.map_or(SpanState::Running, SpanState::Ended),
            start: shown.started_at,
            end: shown.ended_at,
            reserved: shown.reserved_bytes,
            has_forecast: forecast.is_some(),
            used: shown.peak_bytes,
            cpu_seconds: shown.cpu_time_s,
            curve,
            pauses,
        }
    }
}
