//! The JSON of what has been learned of a kind, and how well it was predicted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cpus::LearnedCpus;
use crate::units::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// The kind's memory, in bytes. Null until a success has been measured.
    pub memory: Option<Learned>,
    /// The kind's duration, in seconds.
    pub duration: Option<Learned>,
    /// Null until a success with a cpu time has been measured.
    #[serde(default)]
    pub cpus: Option<LearnedCpus>,
    /// A cap that an attempt outgrew. Similar tasks get more than this until one of them succeeds.
    pub lower_bound_bytes: Option<Bytes>,
    pub accuracy: Accuracy,
}

/// What is known of one quantity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Learned {
    /// The number of successful attempts that the figures are based on.
    pub successes: usize,
    /// The trend that has predicted best. Estimates mix it with the others.
    pub trend: Trend,
    /// The expected value for a task like the kind's latest.
    pub typical: f64,
    /// 19 attempts in 20 were within this factor of the trend.
    pub spread: f64,
}

/// How a quantity depends on a task's input and features. Amounts are in the quantity's unit. This list may grow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "shape", rename_all = "snake_case")]
pub enum Trend {
    /// The quantity does not depend on input or features.
    Flat,
    /// fixed + per_input_byte × input.
    Line { fixed: f64, per_input_byte: f64 },
    /// The quantity is proportional to input ^ power.
    Power { power: f64 },
    /// fixed + a part in proportion to the product of the input and each feature, raised to their powers.
    Product { fixed: f64, input_power: f64, feature_powers: BTreeMap<String, f64>, corrected_by_trees: bool },
}

/// How each success would have been predicted from the attempts before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Accuracy {
    /// The number of successes whose memory had been estimated beforehand.
    pub predictions: usize,
    /// The share of first reservations that were enough.
    pub enough: Option<f64>,
    /// The mean of reservation / need − 1, over the reservations that were enough.
    pub over_reservation: Option<f64>,
    /// The sum of the errors in predicted duration, divided by the sum of the real durations.
    pub duration_error: Option<f64>,
}
