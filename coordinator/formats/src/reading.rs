//! The result of reading one file.

use std::collections::BTreeMap;

use highwater_common::api::Skip;
use highwater_common::history::Observation;

use crate::fingerprint::Fingerprint;
use crate::format::Format;
use crate::naming::KindName;

/// One attempt, job or application.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub kind: KindName,
    /// Distinguishes the row from others of its kind, and is the same each time that the file is read.
    pub fingerprint: Fingerprint,
    pub observation: Observation,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub format: Format,
    /// The rows, in the file's order.
    pub rows: Vec<Row>,
    pub skipped: BTreeMap<Skip, u64>,
    /// Sentences that say what was assumed or left unknown.
    pub notices: Vec<String>,
    /// Some rows name no kind, and take their kind from the file's path.
    pub is_named_by_path: bool,
}
