//! The JSON of bookings: capacity that is held in advance for a window of time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::PlanRequest;
use crate::ids::NodeName;
use crate::units::{Bytes, Cpus, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Window {
    #[serde(rename = "starts_at")]
    pub start: Time,
    #[serde(rename = "ends_at")]
    pub end: Time,
}

/// What a booking has on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BookedPart {
    pub node: NodeName,
    pub memory_bytes: Bytes,
    pub cpus: Cpus,
    #[serde(default)]
    pub resources: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Booking {
    pub id: String,
    pub owner: String,
    #[serde(flatten)]
    pub window: Window,
    pub parts: Vec<BookedPart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BookingList {
    /// Those that have not ended, by their starts.
    pub bookings: Vec<Booking>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum BookingRequest {
    /// So much for so long, on one node if one has it. Without `starts_at`, from now.
    Capacity { memory_bytes: Bytes, cpus: Cpus, starts_at: Option<Time>, duration_s: f64 },
    /// What the plan takes of each node, in the first free window from `not_before` that ends by the deadline.
    Workflow { plan: Box<PlanRequest>, not_before: Option<Time>, deadline: Time },
}
