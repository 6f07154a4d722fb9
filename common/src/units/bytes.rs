//! An amount of memory or data.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::UnitError;

/// A number of bytes. Sums and differences saturate.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// Rounds up. Negative numbers and NaN give zero.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    pub fn from_f64(bytes: f64) -> Self {
        Self(bytes.ceil() as u64)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    pub fn times(self, factor: f64) -> Self {
        Self::from_f64(self.as_f64() * factor)
    }
}

impl Add for Bytes {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Bytes {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Bytes {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.max(1).ilog2() / 10;
        let value = self.as_f64() / (1u64 << (10 * power)) as f64;
        let number = format!("{value:.*}", usize::from(value < 100.0));
        f.pad(&format!("{} {}", number.trim_end_matches(".0"), units[power as usize]))
    }
}

/// K, M, G and T are powers of 1024 however they are spelt. A bare number is refused.
impl FromStr for Bytes {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let text = text.trim();
        if text.contains(',') {
            return Err(UnitError(format!(
                "the comma in `{text}` could mark decimals or thousands. Write sizes like 1.5GiB or 1500MiB"
            )));
        }
        match parse_size::Config::new().with_binary().parse_size(text) {
            Ok(_) if !text.ends_with(char::is_alphabetic) => {
                Err(UnitError(format!("`{text}` has no unit. Write {text}MiB or {text}GiB")))
            }
            Ok(bytes) => Ok(Self(bytes)),
            Err(parse_size::Error::PosOverflow) => Err(UnitError(format!("`{text}` is too large a size"))),
            Err(_) => Err(UnitError(format!("`{text}` is not a size. Write one like 512MiB, 4G or 1.5 GB"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_unit_is_a_power_of_1024() {
        for text in ["4G", "4 GB", "4GiB", "4g", " 4gb ", "4096M", "4096 mib"] {
            assert_eq!(text.parse(), Ok(Bytes::gib(4)), "{text}");
        }
        assert_eq!("1.5g".parse(), Ok(Bytes::mib(1536)));
        assert_eq!("1m".parse(), Ok(Bytes::mib(1)));
        assert_eq!("100B".parse(), Ok(Bytes(100)));
    }

    #[test]
    fn ambiguous_sizes_are_refused_with_a_hint() {
        let hint = |text: &str| text.parse::<Bytes>().unwrap_err().to_string();
        assert_eq!(hint("1000"), "`1000` has no unit. Write 1000MiB or 1000GiB");
        assert!(hint("1,5G").contains("comma"));
        for text in ["", "-1G", "lots", "4 gigs", "G"] {
            assert!(hint(text).contains("is not a size"), "{text}");
        }
        assert!(hint("99999999999T").contains("too large"));
    }

    #[test]
    fn sizes_print_with_few_digits() {
        let printed = [Bytes(0), Bytes(1023), Bytes::mib(1536), Bytes::mib(300), Bytes::gib(10), Bytes::MAX];
        assert_eq!(
            printed.map(|b| b.to_string()),
            ["0 B", "1023 B", "1.5 GiB", "300 MiB", "10 GiB", "16 EiB"]
        );
    }
}
