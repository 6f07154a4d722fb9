//! How far a run's survey has got.

use crate::records::RunRecord;
use crate::survey::{Survey, Verdicts};

/// Verdicts are not stored. A run that is restored or retried is surveyed again.
#[derive(Debug)]
pub(super) enum SurveyState {
    NotNeeded,
    Due,
    Asked,
    Answered(Box<Verdicts>),
}

impl SurveyState {
    pub fn at_start(record: &RunRecord) -> Self {
        if Survey::is_needed_for(record) { Self::Due } else { Self::NotNeeded }
    }
}
