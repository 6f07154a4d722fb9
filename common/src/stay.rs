//! An attempt's time on a node: past, present or planned.

use crate::attempt::Outcome;
use crate::curve::Curve;
use crate::ids::{NodeName, RunId, TaskId};
use crate::units::{Bytes, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tense {
    Ended(Outcome),
    Running,
    Planned,
}

#[derive(Clone, Debug)]
pub struct Stay {
    pub run: RunId,
    pub task: TaskId,
    pub node: NodeName,
    pub tense: Tense,
    pub start: Time,
    /// As expected, unless it has ended. `None` where nothing is known of its duration.
    pub end: Option<Time>,
    pub reserved: Bytes,
    /// Its peak, or what it uses now.
    pub used: Option<Bytes>,
    pub cpu_seconds: Option<f64>,
    pub curve: Curve,
}
