//! What a node is told about a task so that it can add the task's success to the project's list.

use std::iter::Sum;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

/// The facts of a task that only the coordinator knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// The run directory, which holds `.highwater/`.
    pub project: PathBuf,
    pub workflow: String,
    /// The command as its user would write it.
    pub command: String,
    pub recipe: Recipe,
    /// The id that the task's result gets if this attempt succeeds.
    pub result: ResultId,
    /// The sum of the results of the task's parents.
    pub upstream: ResultId,
    /// The indexes of the outputs that are removed after use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub temporary: Vec<usize>,
    /// For a member of a `split` or a `tune`: the group's name, and how the group was expanded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<(String, Shape)>,
}

/// Digests of all that the workflow file says about a task's result. They are stored with the project, so the way in
/// which they are made must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe(pub [u64; Recipe::PARTS.len()]);

impl Recipe {
    /// How a message names each part.
    pub const PARTS: [&str; 7] = [
        "command",
        "variables",
        "params",
        "list of inputs or outputs",
        "container",
        "environment",
        "list of parents",
    ];

    /// Returns the name of the first part in which the two recipes differ.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        (0..Self::PARTS.len()).find(|part| self.0[*part] != other.0[*part]).map(|part| Self::PARTS[part])
    }
}

/// Tells one success of a task from all others. The id of several results together is their sum, so their order does
/// not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResultId(pub u64);

impl Sum for ResultId {
    fn sum<I: Iterator<Item = Self>>(results: I) -> Self {
        Self(results.fold(0, |total, result| total.wrapping_add(result.0)))
    }
}

/// The choice by which a `split` or a `tune` was expanded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// The size of the input, and the number of parts.
    Parts { size: Bytes, parts: u32 },
    /// A value for each parameter.
    Setting(Vec<String>),
}
