//! A task's `memory` key.

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Learned { start: Option<Bytes>, max: Option<Bytes> },
    Fixed(Bytes),
}

impl Memory {
    pub const AUTO: Self = Self::Learned { start: None, max: None };

    /// The figure that the user expects to be enough.
    pub fn requested(self) -> Option<Bytes> {
        match self {
            Self::Learned { start, .. } => start,
            Self::Fixed(size) => Some(size),
        }
    }
}
