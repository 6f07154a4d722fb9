//! The JSON of bookings: capacity that is held in advance for a window of time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::plans::PlanRequest;
use crate::ids::NodeName;
use crate::units::{Bytes, Cpus, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Window {
    #[serde(rename = "starts_at")]
    pub start: Time,
    #[serde(rename = "ends_at")]
    pub end: Time,
}

/// The capacity that a booking holds on one node.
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
    /// The bookings that have not ended, in order of their start.
    pub bookings: Vec<Booking>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum BookingRequest {
    /// Books memory and cpus for a duration, on one node if any has enough. Without `starts_at`, the booking starts
    /// now.
    Capacity { memory_bytes: Bytes, cpus: Cpus, starts_at: Option<Time>, duration_s: f64 },
    /// Books what a workflow's plan takes of each node, in the first free window from `not_before` that ends by the
    /// deadline.
    Workflow { plan: Box<PlanRequest>, not_before: Option<Time>, deadline: Time },
}
