//! How an attempt's memory rose and fell, apart from its size and its duration.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units::Bytes;

/// The most memory that an attempt held in each sixteenth of its duration, in percent of its peak. Pauses are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Vec<u8>)]
pub struct Shape(pub [u8; Shape::STEPS]);

/// Rounds a share to a whole percentage, from 0 to 100.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub fn in_percent(share: f64) -> u8 {
    (share * 100.0).round().min(100.0) as u8
}

impl Shape {
    pub const STEPS: usize = 16;

    /// Takes the memory in any number of equal steps. Returns `None` if there was none in all of them.
    pub fn of(curve: &[Bytes]) -> Option<Self> {
        let peak = curve.iter().max().filter(|peak| **peak > Bytes::ZERO)?;
        Some(Self(std::array::from_fn(|step| {
            let first = step * curve.len() / Self::STEPS;
            let end = ((step + 1) * curve.len()).div_ceil(Self::STEPS);
            let highest = curve[first..end].iter().max().copied().unwrap_or_default();
            in_percent(highest.as_f64() / peak.as_f64())
        })))
    }

    /// Returns each step as a share of the peak, from 0 to 1.
    pub fn shares(self) -> [f64; Self::STEPS] {
        self.0.map(|percent| f64::from(percent.min(100)) / 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_keeps_its_place_in_a_long_curve_and_a_short_curve_is_stretched() {
        let mut long = [Bytes::mib(25); 100];
        long[99] = Bytes::mib(100);
        assert_eq!(Shape::of(&long).unwrap().0[13..], [25, 25, 100]);
        assert_eq!(Shape::of(&[Bytes::mib(1), Bytes::mib(2)]).unwrap().0[6..10], [50, 50, 100, 100]);
        assert_eq!(Shape::of(&[Bytes::ZERO]), None);
        assert_eq!(Shape::of(&[]), None);
    }
}
