//! The period that an attempt spends on a node, as timelines show it.

use std::time::Duration;

use crate::api::{Pause, Window};
use crate::attempt::Outcome;
use crate::curve::Curve;
use crate::ids::{NodeName, RunId, TaskId};
use crate::units::{Bytes, Time};

/// Whether an attempt is in the past, the present or the future.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SpanState {
    Ended(Outcome),
    Running,
    Planned,
}

/// One attempt's period on a node, which may have ended, be running, or be planned.
#[derive(Clone, Debug)]
pub struct AttemptSpan {
    pub run: RunId,
    pub task: TaskId,
    pub node: NodeName,
    pub state: SpanState,
    pub start: Time,
    /// The actual end, or else the expected end. It is `None` if nothing is known about the duration.
    pub end: Option<Time>,
    pub reserved: Bytes,
    /// If so, `reserved` is the likely peak of an ended attempt, and `curve` shows what its node kept for it.
    pub has_forecast: bool,
    /// The peak of an ended attempt, or the current use of a running attempt.
    pub used: Option<Bytes>,
    pub cpu_seconds: Option<f64>,
    pub curve: Curve,
    pub pauses: Pauses,
}

/// When an attempt has stood still, waiting for memory.
#[derive(Clone, Debug, Default)]
pub struct Pauses {
    pub total: Duration,
    /// The longest few pauses, in order of time.
    pub periods: Vec<Window>,
    pub present: Option<Pause>,
}
