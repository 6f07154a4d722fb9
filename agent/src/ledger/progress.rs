//! How far an attempt has come, how long it has been paused, and what the ledger can decide about it.

use std::fmt;
use std::time::Duration;

use highwater_common::ids::AttemptId;
use highwater_common::link::{Filling, Launch, Pause};
use highwater_common::units::{Bytes, duration};

/// The length of a forecast's step if the attempt's duration is unknown.
const UNKNOWN_STEP: Duration = Duration::from_secs(1);

/// What the caller of [`super::Ledger::settle`] must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Stop all the processes of the attempt's steps.
    Pause(AttemptId),
    GoOn(AttemptId),
    /// End the attempt, so that others can have its memory.
    GiveWay(AttemptId, WhyGiveWay),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhyGiveWay {
    /// The attempts that still ran could not have freed enough.
    AllWaited,
    /// An attempt had been paused for this long.
    LongPause(Duration),
}

impl fmt::Display for WhyGiveWay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllWaited => write!(f, "its node's tasks were waiting for each other's memory"),
            Self::LongPause(lasted) => {
                write!(f, "its node had no memory for a paused task for {}", duration::human(*lasted))
            }
        }
    }
}

/// An attempt's pauses so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pauses {
    pub count: u32,
    /// The length of them all, the present one included.
    pub total: Duration,
    pub present: Option<Pause>,
}

#[derive(Debug)]
pub(super) struct Progress {
    pub filling: Filling,
    /// For an attempt that takes checkpoints, how long one takes.
    pub checkpoint_takes: Option<Duration>,
    pub started: Duration,
    pub paused_since: Option<Duration>,
    /// The length of the pauses that have ended.
    pub paused_for: Duration,
    pub pauses: u32,
    /// The attempt is being stopped or has no process left, so its memory is about to come free.
    pub is_ending: bool,
    pub gives_way: bool,
    /// Set while a guard of the attempt is lifted for the sake of other attempts.
    pub gives_way_if_killed: Option<WhyGiveWay>,
}

impl Progress {
    pub fn new(launch: &Launch, now: Duration) -> Self {
        Self {
            filling: launch.filling.clone(),
            checkpoint_takes: launch.checkpoint.as_ref().map(|checkpoint| checkpoint.takes),
            started: now,
            paused_since: None,
            paused_for: Duration::ZERO,
            pauses: 0,
            is_ending: false,
            gives_way: false,
            gives_way_if_killed: None,
        }
    }

    /// Returns the time for which the attempt has run, without its pauses.
    pub fn work(&self, now: Duration) -> Duration {
        self.paused_since.unwrap_or(now).saturating_sub(self.started + self.paused_for)
    }

    /// Returns the time that ending the attempt and starting it again would have cost at some moment in the past.
    pub fn restart_cost(&self, at: Duration) -> Duration {
        let work = at.saturating_sub(self.started + self.paused_for).min(self.work(at));
        work.min(self.checkpoint_takes.unwrap_or(Duration::MAX))
    }

    /// Returns how much longer the attempt is expected to run. That is zero if it is overdue.
    pub fn remaining(&self, now: Duration) -> Option<Duration> {
        Some(self.filling.expected?.saturating_sub(self.work(now)))
    }

    /// Returns the time that one step of the attempt's forecast covers.
    pub fn step_length(&self) -> Option<Duration> {
        let steps = u32::try_from(self.filling.forecast.len()).ok().filter(|steps| *steps > 0)?;
        Some(self.filling.expected.map_or(UNKNOWN_STEP, |expected| expected / steps))
    }

    /// Returns true if the forecast has passed its highest step, and stays at or below `held` from here on.
    pub fn is_past_peak(&self, held: Bytes, now: Duration) -> bool {
        let ahead = self.forecast_ahead(now).iter().max();
        ahead < self.filling.forecast.iter().max() && ahead <= Some(&held)
    }

    /// Returns the steps of the forecast from the present one on. An attempt that is overdue is in its last step.
    pub fn forecast_ahead(&self, now: Duration) -> &[Bytes] {
        let Some(step) = self.step_length() else { return &[] };
        let passed =
            usize::try_from(self.work(now).as_nanos() / step.as_nanos().max(1)).unwrap_or(usize::MAX);
        let forecast = &self.filling.forecast;
        &forecast[passed.min(forecast.len() - 1)..]
    }
}
