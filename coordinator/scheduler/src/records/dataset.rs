//! The stored state of a dataset.

use std::collections::BTreeMap;

use highwater_common::datasets::{BlockPolicy, BlockSet};
use highwater_common::ids::{NodeName, RunId};
use highwater_common::units::{Bytes, Time};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// What a dataset is known by. Each owner has names of its own, and so does each run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatasetKey {
    pub owner: String,
    /// The run whose task made the dataset. It is `None` for a dataset that was put.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatasetRecord {
    /// Each version has a new id.
    pub id: Uuid,
    pub key: DatasetKey,
    pub size: Bytes,
    pub policy: BlockPolicy,
    pub copies: u32,
    pub created_at: Time,
    /// The blocks that each node should have. A node that is down keeps its share, since it may come back with them.
    pub shares: BTreeMap<NodeName, BlockSet>,
}
