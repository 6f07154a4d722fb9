//! The JSON of what has been learned of a kind, and how well it was predicted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// In bytes. `None` until a success has been measured.
    pub memory: Option<Learned>,
    /// In seconds.
    pub duration: Option<Learned>,
    /// An attempt outgrew this, and tasks like it get more until one succeeds.
    pub lower_bound_bytes: Option<Bytes>,
    pub accuracy: Accuracy,
}

/// What is known of one quantity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Learned {
    /// The successes that it rests on.
    pub successes: usize,
    /// The trend that has predicted best. Estimates mix it with the others.
    pub trend: Trend,
    /// What is expected of a task like the latest.
    pub typical: f64,
    /// 19 runs in 20 were within this many times the trend.
    pub spread: f64,
}

/// Amounts are in the quantity's unit. This list may grow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "shape", rename_all = "snake_case")]
pub enum Trend {
    /// It does not depend on input or features.
    Flat,
    /// fixed + per_input_byte × input.
    Line { fixed: f64, per_input_byte: f64 },
    /// In proportion to input ^ power.
    Power { power: f64 },
    /// fixed + a part in proportion to the product of the input and each feature, raised to their powers.
    Product { fixed: f64, input_power: f64, feature_powers: BTreeMap<String, f64>, corrected_by_trees: bool },
}

/// How each success would have been predicted from the attempts before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Accuracy {
    /// The successes whose memory there was an estimate for.
    pub predictions: usize,
    /// The share of first reservations that were enough.
    pub enough: Option<f64>,
    /// The mean of reservation / need − 1, over those that were enough.
    pub over_reservation: Option<f64>,
    /// The sum of the errors over the sum of the durations.
    pub duration_error: Option<f64>,
}
