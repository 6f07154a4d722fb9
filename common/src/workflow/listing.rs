//! Items that are read from files, by a node or by the command line.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::text::column_name;

/// Relative to the task's working directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The paths that match, spelt as the pattern is and sorted by their bytes.
    Glob(String),
    /// The lines of a file that are not blank.
    Lines(String),
    /// The rows of a table with a header. `key` is the [`column_name`] of the column that names them, by default
    /// the first. `columns` are others that the workflow is known to use.
    Sheet { path: String, key: Option<String>, columns: Vec<String> },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// A sheet's, with its key first. Other sources have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// Each has a value for every column, or else one value. None holds a NUL.
    pub rows: Vec<Vec<String>>,
    /// Sentences for the user about rows that were left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}
