//! The JSON of an attempt that is paused, because it needs more memory than its node has free.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{NodeName, RunId};
use crate::units::{Bytes, Time};

/// An attempt's wait for memory. All its processes stand still meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pause {
    pub since: Time,
    /// The least memory that the attempt needs on top, to go on. It may need more after that.
    pub wants_bytes: Bytes,
}

impl Pause {
    /// Returns a phrase that follows the name of the attempt's task.
    pub fn in_words(self, node: &NodeName) -> String {
        format!(
            "is paused, and waits for memory on {node}: it needs at least {} more to go on",
            self.wants_bytes
        )
    }
}

/// Who has the memory that a paused attempt waits for, and how the wait can end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PauseExplanation {
    pub since: Time,
    /// The least memory that the attempt needs on top, to go on. It may need more after that.
    pub wants_bytes: Bytes,
    pub used_bytes: Bytes,
    /// Up to 10 of the other attempts on the node, with those that use most first.
    pub holders: Vec<Holder>,
    /// The number of all other attempts on the node.
    pub holder_count: u64,
    /// Of those that are not paused, the one that is expected to end first. Null if no such end is known.
    pub first_to_end: Option<Holder>,
    /// True if this attempt is never the one that gives way.
    pub is_protected: bool,
}

impl PauseExplanation {
    /// Says in a few sentences how the pause can end.
    pub fn outlook(&self) -> [&'static str; 3] {
        let (who, then) = if self.is_protected {
            (
                "If waiting does not help, another attempt gives way, since this one is protected.",
                "If no other can, this one is out of memory.",
            )
        } else {
            (
                "If waiting does not help, an attempt with checkpoints or with least work to lose gives way.",
                "That may be this one. It then runs again with its memory guaranteed, and uses no retry.",
            )
        };
        ["It goes on as soon as its neighbours have freed enough.", who, then]
    }
}

/// An attempt that has memory on the node of a paused attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Holder {
    pub run: RunId,
    pub owner: String,
    pub task: String,
    pub used_bytes: Bytes,
    pub reserved_bytes: Bytes,
    pub is_paused: bool,
    /// Null while it is paused, and if nothing is known of its duration.
    pub expected_end: Option<Time>,
}
