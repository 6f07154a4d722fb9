//! Datasets in the nodes' memory.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::datasets::BlockPolicy;
use crate::ids::{NodeName, RunId};
use crate::link::BlockMap;
use crate::units::{Bytes, Time, duration};

/// This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DatasetState {
    /// Every block has all its copies.
    Whole,
    /// It can be read, but some blocks have fewer copies than were asked for.
    Degraded,
    /// Some blocks are on no node that is up, so it cannot be read.
    Lost,
    /// The coordinator has restarted, and some of the dataset's nodes have not reported since.
    Awaited,
}

impl fmt::Display for DatasetState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dataset {
    pub name: String,
    pub owner: String,
    /// The run whose task made it, and with which it ends. It is absent for a dataset that was put.
    pub run: Option<RunId>,
    pub state: DatasetState,
    pub size_bytes: Bytes,
    pub blocks: u32,
    pub policy: BlockPolicy,
    /// The number of copies that was asked for.
    pub copies: u32,
    /// The fewest copies that any block has at present.
    pub live_copies: u32,
    /// The bytes that each node has in its memory.
    #[schema(value_type = BTreeMap<String, Bytes>)]
    pub nodes: BTreeMap<NodeName, Bytes>,
    pub created_at: Time,
    /// Whole sentences on what is wrong with it, and what would help.
    pub notice: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DatasetList {
    pub datasets: Vec<Dataset>,
}

/// Asks for room for a new version of a dataset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PutRequest {
    pub size_bytes: Bytes,
    pub policy: BlockPolicy,
    pub copies: u32,
    /// The node that must have the first copy under the policy `local`.
    pub node: Option<NodeName>,
    /// The machine that the bytes come from. The policy `local` prefers a node of this name.
    pub host: Option<NodeName>,
}

/// A client's right to write or read one version of a dataset, which stays in memory for that long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatasetSession {
    pub id: Uuid,
    /// The session ends unless it is renewed within this time.
    #[serde(with = "duration::seconds")]
    pub lease: Duration,
    pub map: BlockMap,
    pub dataset: Dataset,
}
