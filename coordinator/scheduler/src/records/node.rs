//! The stored state of a node.

use highwater_common::ids::NodeName;
use highwater_common::link::Offer;
use highwater_common::units::Time;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Health;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub name: NodeName,
    pub agent: Uuid,
    pub launcher: Uuid,
    pub offer: Offer,
    /// Whether a restarted coordinator has to wait for the node to report.
    pub up: bool,
    /// When the node went down. It is forgotten once it has been down for long enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down_since: Option<Time>,
    /// A draining node gets no new work.
    #[serde(default)]
    pub draining: bool,
    #[serde(default)]
    pub health: Health,
}
