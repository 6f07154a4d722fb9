//! How a run has ended, as its `on_end` is told.

use std::collections::BTreeMap;

use serde::Serialize;

use super::runs::{Counts, RunState};
use crate::ids::RunId;
use crate::units::Time;

/// The variable that holds the whole [`Ending`] as JSON.
pub const ENDING_VARIABLE: &str = "HIGHWATER_RUN_JSON";

/// The body of a webhook.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ending {
    pub id: RunId,
    pub name: String,
    pub state: RunState,
    pub reason: Option<String>,
    pub owner: String,
    pub counts: Counts,
    /// The names of the first tasks that failed.
    pub failed_tasks: Vec<String>,
    pub submitted_at: Time,
    pub ended_at: Time,
    /// The time since the run was submitted, or last retried.
    pub duration_s: f64,
    /// The outcome as a sentence. Chat services show the field of this name.
    pub text: String,
}

impl Ending {
    /// Returns the variables that tell a command the same.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let variables = [
            ("HIGHWATER_RUN_ID", self.id.to_string()),
            ("HIGHWATER_RUN_NAME", self.name.clone()),
            ("HIGHWATER_RUN_STATE", self.state.to_string()),
            ("HIGHWATER_RUN_REASON", self.reason.clone().unwrap_or_default()),
            ("HIGHWATER_RUN_TOTAL", self.counts.total.to_string()),
            ("HIGHWATER_RUN_SUCCEEDED", self.counts.succeeded.to_string()),
            ("HIGHWATER_RUN_FAILED", self.counts.failed.to_string()),
            ("HIGHWATER_RUN_CANCELLED", self.counts.cancelled.to_string()),
            ("HIGHWATER_RUN_SKIPPED", self.counts.skipped.to_string()),
            ("HIGHWATER_RUN_FAILED_TASKS", self.failed_tasks.join("\n")),
            ("HIGHWATER_RUN_SECONDS", format!("{:.0}", self.duration_s)),
            ("HIGHWATER_RUN_TEXT", self.text.clone()),
            (ENDING_VARIABLE, serde_json::to_string(self).expect("an ending holds only text and numbers")),
        ];
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}
