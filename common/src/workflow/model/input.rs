//! One input of a task.

use serde::{Deserialize, Serialize};

use crate::workflow::listing::Source;

/// A file or folder that a task reads, or all those that match a pattern.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Input {
    Path(String),
    /// A pattern with `*`, `?`, `[…]` and `**`. One of those characters in brackets stands for itself.
    Glob {
        glob: String,
    },
}

impl Input {
    pub fn text(&self) -> &str {
        match self {
            Self::Path(text) | Self::Glob { glob: text } => text,
        }
    }
}

impl From<&Source> for Input {
    fn from(source: &Source) -> Self {
        match source {
            Source::Glob(glob) => Self::Glob { glob: glob.clone() },
            Source::Lines(path) | Source::Sheet { path, .. } => Self::Path(path.clone()),
        }
    }
}

impl From<&str> for Input {
    fn from(path: &str) -> Self {
        Self::Path(path.into())
    }
}
