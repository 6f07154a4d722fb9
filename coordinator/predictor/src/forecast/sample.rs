//! What a forecaster learns from: one measured quantity of one attempt.

use super::position::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// Measured in bytes. The upper quantiles of its forecast matter most.
    Memory,
    /// Measured in seconds. The middle of its forecast matters most.
    Duration,
}

impl Quantity {
    /// Returns whether `high` exceeds `low` by enough to matter, both as a ratio and as an amount. Both are logs.
    pub fn differs(self, low: f64, high: f64) -> bool {
        let (log_ratio, amount) = match self {
            Self::Memory => (0.1, f64::from(1 << 20)),
            Self::Duration => (0.5, 0.5),
        };
        high - low > log_ratio && high.exp() - low.exp() > amount
    }
}

/// One successful attempt.
#[derive(Clone, Debug)]
pub struct Sample {
    pub position: Position,
    /// The logarithm of the quantity.
    pub value: f64,
    /// The sample's weight in a distribution.
    pub weight: f64,
    /// The factor on an expert's loss for this sample.
    pub loss_weight: f64,
}
