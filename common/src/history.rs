//! The measurements that are kept of each attempt, and the kinds that they are kept by.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::attempt::Outcome;
use crate::ids::NodeName;
use crate::shape::Shape;
use crate::sizing::{Habits, is_default};
use crate::units::{Bytes, Time, duration};

/// Numbers besides input size that a task's needs may depend on.
pub type Features = BTreeMap<String, f64>;

/// Tasks that behave alike and share one history.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Kind {
    /// The owner of a default kind. A named kind has no owner, and is shared by all users.
    pub owner: Option<String>,
    pub name: String,
}

impl Kind {
    /// Returns the rest of the name after `prefix`, if this kind has the same owner and starts with its name.
    pub fn after(&self, prefix: &Self) -> Option<&str> {
        self.name.strip_prefix(&prefix.name).filter(|_| self.owner == prefix.owner)
    }

    /// Splits the name after its first `/`, or else after its first `:`, as Nextflow names its processes.
    fn split(&self) -> (&str, &str) {
        let separator = self.name.find('/').or_else(|| self.name.find(':'));
        self.name.split_at(separator.map_or(0, |index| index + 1))
    }

    /// Returns the start of the name that all the kinds of one pipeline have, with its separator. It is empty for a
    /// name of one part.
    pub fn pipeline(&self) -> &str {
        self.split().0
    }

    /// Returns the name without its pipeline and its sub-workflows.
    pub fn step(&self) -> &str {
        let rest = self.split().1;
        // The label of a `tune` setting may hold any text.
        let path = rest.split('[').next().unwrap_or(rest);
        &rest[path.rfind(':').map_or(0, |index| index + 1)..]
    }
}

/// The measurements of one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Observation {
    pub outcome: Outcome,
    pub input_bytes: Option<Bytes>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, f64>)]
    pub features: Features,
    /// Null if the peak could not be measured. After `out_of_memory` or `gave_way` the peak is a lower bound on
    /// the need.
    pub peak_bytes: Option<Bytes>,
    /// The memory that the attempt required, if that differs from its peak, as for a JVM or a task that needs page
    /// cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub need_bytes: Option<Bytes>,
    /// True for a success that was short of memory, as when Spark spilled to disk. Its need is then a lower bound.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_short: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub habits: Habits,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    /// The time for which the attempt ran, without its pauses.
    #[serde(rename = "duration_s", default, with = "duration::optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub duration: Option<Duration>,
    #[serde(rename = "cpu_time_s", default, with = "duration::optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub cpu_time: Option<Duration>,
    /// How long its threads were ready to run but waited for a cpu, in all. Absent if that was not measured.
    #[serde(rename = "cpu_wait_s", default, with = "duration::optional_seconds")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>)]
    pub cpu_wait: Option<Duration>,
    /// The memory that the user asked for, if any.
    pub requested_bytes: Option<Bytes>,
    /// The reservation at the attempt's start.
    pub reserved_bytes: Option<Bytes>,
    pub node: Option<NodeName>,
    /// The mean number of other attempts on the node while this one ran.
    pub co_running: Option<f64>,
    pub ended_at: Option<Time>,
}

impl Observation {
    /// An observation with nothing measured yet.
    pub fn of(outcome: Outcome) -> Self {
        Self {
            outcome,
            input_bytes: None,
            features: Features::new(),
            peak_bytes: None,
            need_bytes: None,
            was_short: false,
            habits: Habits::default(),
            shape: None,
            duration: None,
            cpu_time: None,
            cpu_wait: None,
            requested_bytes: None,
            reserved_bytes: None,
            node: None,
            co_running: None,
            ended_at: None,
        }
    }

    /// Returns the amount of memory to learn from. See also [`Self::is_lower_bound`].
    pub fn need(&self) -> Option<Bytes> {
        self.need_bytes.or(self.peak_bytes)
    }

    /// Whether the attempt had too little memory, so that its true need is above what [`Self::need`] returns.
    pub fn is_lower_bound(&self) -> bool {
        // An attempt that gave way inside its reservation says nothing against the prediction.
        let had_outgrown = || self.reserved_bytes.is_some_and(|reserved| self.need() > Some(reserved));
        self.outcome == Outcome::OutOfMemory
            || self.was_short
            || (self.outcome == Outcome::GaveWay && had_outgrown())
    }
}
