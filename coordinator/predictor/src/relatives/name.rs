//! Finds, in the names of kinds, which of them are related.

use std::hash::{DefaultHasher, Hash, Hasher};

use highwater_common::history::Kind;

/// The parts of a kind's name, as hashes that are quick to compare. For `rnaseq/QC:SAMTOOLS_SORT` the pipeline is
/// `rnaseq`, the step is `SAMTOOLS_SORT` and the tool is `SAMTOOLS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NameParts {
    pub whole: u64,
    pub pipeline: u64,
    /// `None` if it has no letter, as with the number of a pipe's step.
    pub step: Option<u64>,
    pub tool: u64,
}

impl NameParts {
    pub fn of(kind: &Kind) -> Self {
        let step = kind.step();
        let tool = step.split(['_', '-', '.', '[', '/']).next().unwrap_or(step);
        Self {
            whole: hash(&kind.name),
            pipeline: hash(kind.pipeline()),
            step: step.contains(char::is_alphabetic).then(|| hash(step)),
            tool: hash(tool),
        }
    }
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
