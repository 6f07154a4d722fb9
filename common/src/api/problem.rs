//! The JSON of errors and of health checks.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::bookings::Window;
use crate::ids::RunId;

/// An error, as `application/problem+json` (RFC 9457).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// What went wrong, why, and what to do about it.
    pub detail: String,
    /// If a booking was refused, the nearest windows that are free.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<Window>,
    /// If a `resume` was refused, the earlier run that has not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

/// The answer of `/health` and `/ready`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// Always `ok`.
    pub status: String,
    pub version: String,
}

impl Health {
    pub fn ok() -> Self {
        Self { status: "ok".into(), version: crate::VERSION.into() }
    }
}
