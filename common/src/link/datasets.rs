//! What the coordinator, the agents and the command line tell each other about datasets.
//!
//! Each put, and each attempt's output, is a new version with an id of its own. A version never changes, and nodes
//! know nothing but its id.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::peers::{Grant, Peer};
use crate::datasets::BlockSet;
use crate::sizing::is_default;
use crate::units::Bytes;

/// All that a node should keep of one dataset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub dataset: Uuid,
    pub size: Bytes,
    /// The blocks to have room for. If there are none, the node gives up all its blocks of the dataset.
    pub blocks: BlockSet,
    /// True if a whole copy that the node has gathered on its disk may stay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_gathered: bool,
}

/// Every way in which a node's holdings, as it has reported them, differ from what they should be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DatasetOrders {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Share>,
    /// Says where to get the blocks that the node has room for, but lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<BlockMap>,
    /// True if the node is to report all its holdings.
    #[serde(skip_serializing_if = "is_default")]
    pub wants_all: bool,
}

/// What a node has of one dataset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    pub dataset: Uuid,
    pub size: Bytes,
    /// The blocks for which memory is reserved.
    pub room: BlockSet,
    /// The blocks that have arrived and have been checked.
    pub blocks: BlockSet,
    /// True if the node has a whole copy on its disk.
    #[serde(skip_serializing_if = "is_default")]
    pub is_gathered: bool,
    /// Why the node could not make the room that it was last asked for, as a phrase that follows its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl Holding {
    pub fn is_nothing(&self) -> bool {
        self.room.is_empty() && !self.is_gathered
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DatasetReport {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holdings: Vec<Holding>,
    /// True if the holdings are only those that have changed since a report that was answered. Otherwise the node
    /// holds nothing else.
    #[serde(skip_serializing_if = "is_default")]
    pub is_partial: bool,
}

/// Says where a dataset's blocks are to be read or written, and allows that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockMap {
    pub dataset: Uuid,
    pub size: Bytes,
    pub holders: Vec<BlockHolder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockHolder {
    pub peer: Peer,
    pub grant: Grant,
    pub blocks: BlockSet,
}

/// The datasets that an attempt reads and writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskDatasets {
    /// Each input's name, with its present version if it has one. A node declines the attempt unless it has all of
    /// those versions whole.
    pub inputs: Vec<(String, Option<Uuid>)>,
    pub outputs: Vec<String>,
}

/// An attempt's output, which is whole in its node's memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MadeDataset {
    pub name: String,
    pub dataset: Uuid,
    pub size: Bytes,
    /// A hash of its bytes, which shows whether a dataset that was made again has come out the same.
    pub digest: u64,
}
