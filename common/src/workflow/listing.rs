//! The sources that a `foreach` reads its items from, and the items that were read.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::text::column_name;

/// Where items are read from. Paths are relative to the task's working directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The paths that match, spelt as the pattern is and sorted by their bytes.
    Glob(String),
    /// The lines of a file that are not blank.
    Lines(String),
    /// The rows of a table with a header. `key` is the [`column_name`] of the column that names the rows, by default
    /// the first. `columns` are the other columns that the workflow is known to use.
    Sheet {
        path: String,
        key: Option<String>,
        columns: Vec<String>,
        /// The further columns of a key that has several. The listing then starts with a column that has no name, and
        /// holds the values of all the keys joined by commas.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        more_keys: Vec<String>,
        /// Several rows may have the same key, and together they are one item.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_grouped: bool,
    },
}

impl Source {
    /// Returns the path or the glob.
    pub fn text(&self) -> &str {
        let (Self::Glob(text) | Self::Lines(text) | Self::Sheet { path: text, .. }) = self;
        text
    }

    /// Returns the columns that name the items of a sheet, if the workflow gives them.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let (key, more) = match self {
            Self::Sheet { key, more_keys, .. } => (key.as_deref(), &more_keys[..]),
            Self::Glob(_) | Self::Lines(_) => (None, &[][..]),
        };
        key.into_iter().chain(more.iter().map(String::as_str))
    }

    pub fn is_grouped(&self) -> bool {
        matches!(self, Self::Sheet { is_grouped: true, .. })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// The names of a sheet's columns, with its key first. Other sources have no columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// Each row has a value for every column, or one value if there are no columns. No value contains a NUL.
    pub rows: Vec<Vec<String>>,
    /// Sentences for the user about rows that were left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

impl Listing {
    /// Returns the first key that more than one row has.
    pub(crate) fn repeated_key(&self) -> Option<&str> {
        let mut seen = HashSet::with_capacity(self.rows.len());
        self.rows.iter().filter_map(|row| row.first()).map(String::as_str).find(|key| !seen.insert(*key))
    }
}
