//! A count of cpus, which may be a fraction.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::UnitError;

/// Cpus, kept in thousandths so that sums are exact. In JSON it is a plain number of cpus.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(try_from = "f64", into = "f64")]
#[schema(value_type = f64)]
pub struct Cpus(u64);

impl Cpus {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1000);
    pub const MAX: Self = Self(1_000_000_000_000);

    pub const fn whole(count: u32) -> Self {
        Self(count as u64 * 1000)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> u64 {
        self.0
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// Returns the number of threads that a task with this many cpus should start.
    pub fn threads(self) -> u64 {
        (self.0 / 1000).max(1)
    }

    /// Checks a count that a user asked for, which must be above zero.
    pub fn positive(count: f64) -> Result<Self, UnitError> {
        let cpus = Self::try_from(count).ok().filter(|cpus| *cpus > Self::ZERO);
        cpus.ok_or_else(|| not_cpus(count))
    }
}

fn not_cpus(text: impl fmt::Display) -> UnitError {
    UnitError(format!("`{text}` is not a number of cpus. Write one like 4 or 0.5, no less than 0.001"))
}

impl TryFrom<f64> for Cpus {
    type Error = UnitError;

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked")]
    fn try_from(count: f64) -> Result<Self, UnitError> {
        if (0.0..=Self::MAX.as_f64()).contains(&count) {
            Ok(Self((count * 1000.0).round() as u64))
        } else {
            Err(not_cpus(count))
        }
    }
}

impl From<Cpus> for f64 {
    fn from(cpus: Cpus) -> f64 {
        cpus.as_f64()
    }
}

impl FromStr for Cpus {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        Self::positive(text.trim().parse().map_err(|_| not_cpus(text))?)
    }
}

impl Add for Cpus {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Cpus {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_add_up_exactly() {
        let tenth: Cpus = "0.1".parse().unwrap();
        assert_eq!((0..10).fold(Cpus::ZERO, |sum, _| sum + tenth), Cpus::ONE);
    }

    #[test]
    fn a_request_must_be_a_positive_number() {
        for text in ["0", "-1", "0.0001", "NaN", "inf", "two"] {
            assert!(text.parse::<Cpus>().is_err(), "{text}");
        }
    }
}
