//! The JSON of kinds, and of importing, exporting and forgetting their history.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::explanation::Explanation;
use super::shapes::TypicalShape;
use crate::history::Observation;
use crate::units::Bytes;

/// The header of an export that gives its number of rows.
pub const ROW_COUNT_HEADER: &str = "highwater-row-count";

/// What is known of a kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct KindSummary {
    pub name: String,
    /// A named kind is shared by all users. A default kind is its owner's alone.
    pub shared: bool,
    pub attempts: u64,
    pub out_of_memory: u64,
    pub largest_peak_bytes: Option<Bytes>,
    /// The memory that a task like the kind's latest would reserve.
    pub next_reservation_bytes: Option<Bytes>,
    /// The number of related kinds that the reservation's margin is borrowed from. It is 0 once the kind has a long
    /// enough history of its own.
    #[serde(default)]
    pub related_kinds: u64,
    pub expected_duration_s: Option<f64>,
    /// The standard deviation of the expected duration.
    pub duration_deviation_s: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct KindPage {
    pub kinds: Vec<KindSummary>,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct KindHistory {
    #[serde(flatten)]
    pub summary: KindSummary,
    pub learned: Explanation,
    /// How its memory rises and falls over a run. Null until a success has a shape.
    #[serde(default)]
    pub shape: Option<TypicalShape>,
    /// The latest attempts, oldest first.
    pub observations: Vec<Observation>,
}

/// Why a row, a job or an application was not imported. This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    AlreadyImported,
    Unsuccessful,
    Unfinished,
    Unmeasured,
    CutShort,
    StepsWithoutJob,
    NameTooLong,
    Totals,
    Unreadable,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::AlreadyImported => "already in the history",
            Self::Unsuccessful => "did not succeed",
            Self::Unfinished => "had not finished",
            Self::Unmeasured => "memory was not measured",
            Self::CutShort => "cut short by the end of the file",
            Self::StepsWithoutJob => "steps whose job has no row",
            Self::NameTooLong => "the name is too long for a kind",
            Self::Totals => "a row of totals",
            Self::Unreadable => "could not be read",
        })
    }
}

/// What an import added, and what it left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ImportReport {
    pub imported: u64,
    pub skipped: u64,
    /// The largest peak among the imported observations. Null if there are none.
    pub largest_peak_bytes: Option<Bytes>,
    pub skipped_by_reason: BTreeMap<Skip, u64>,
    pub imported_by_kind: BTreeMap<String, u64>,
    /// What was assumed, or left unknown.
    pub notices: Vec<String>,
}

impl ImportReport {
    pub fn skip(&mut self, reason: Skip, count: u64) {
        if count > 0 {
            self.skipped += count;
            *self.skipped_by_reason.entry(reason).or_default() += count;
        }
    }
}

/// An export as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Export {
    /// Sorted by kind, and oldest first within each kind.
    pub observations: Vec<ExportedObservation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ExportedObservation {
    pub kind: String,
    pub shared: bool,
    #[serde(flatten)]
    pub observation: Observation,
}

/// What was removed with a kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Forgotten {
    pub kind: String,
    pub shared: bool,
    /// The number of observations.
    pub forgotten: u64,
}
