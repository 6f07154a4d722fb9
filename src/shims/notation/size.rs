//! Sizes such as `1500M`. Pure.

use highwater_common::units::Bytes;

use super::digits::{number, split_digits};

const UNITS: [char; 6] = [' ', 'K', 'M', 'G', 'T', 'P'];

/// Reads a request, and returns it in MiB, which is also the unit of a bare number.
pub fn parse_mebibytes(text: &str) -> Option<u64> {
    let (digits, unit) = split_digits(text);
    let count = u64::from(number::<u32>(digits)?);
    match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" => Some(count.div_ceil(1 << 10)),
        "" | "M" | "MB" => Some(count),
        "G" | "GB" => Some(count << 10),
        "T" | "TB" => Some(count << 20),
        _ => None,
    }
    .filter(|mebibytes| *mebibytes < 1 << 40)
}

/// How a report chooses the unit of a size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Units {
    /// The largest unit that shows the size exactly.
    #[default]
    Exact,
    /// The unit in which Slurm counts the figure.
    Unconverted,
    /// The unit with this power of 1,024.
    Power(usize),
}

impl Units {
    pub fn named(text: &str) -> Option<Self> {
        let letter = text.chars().next()?.to_ascii_uppercase();
        UNITS.iter().position(|unit| *unit == letter).map(Self::Power)
    }

    pub fn request(self, mebibytes: u64) -> String {
        self.write(Bytes(mebibytes).as_f64(), 2)
    }

    pub fn peak(self, peak: Bytes) -> String {
        self.write((peak.as_f64() / 1024.0).ceil(), 1)
    }

    fn write(self, mut count: f64, mut power: usize) -> String {
        if count == 0.0 {
            return "0".into();
        }
        let goes_up = |count: f64, power: usize| match self {
            Self::Exact => power + 1 < UNITS.len() && count >= 1024.0 && count % 512.0 == 0.0,
            Self::Unconverted => false,
            Self::Power(wanted) => power < wanted,
        };
        while goes_up(count, power) {
            (count, power) = (count / 1024.0, power + 1);
        }
        while matches!(self, Self::Power(wanted) if wanted < power) {
            (count, power) = (count * 1024.0, power - 1);
        }
        let decimals = if count.fract() == 0.0 { 0 } else { 2 };
        format!("{count:.decimals$}{}", UNITS[power]).trim_end().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_whole_mebibytes() {
        let read = ["1500K", "10", "1gb", "1T", "1.5G", "1GiB", "", "+1"].map(parse_mebibytes);
        assert_eq!(read, [Some(2), Some(10), Some(1024), Some(1 << 20), None, None, None, None]);
    }

    #[test]
    fn a_size_takes_a_larger_unit_only_if_that_is_exact_or_asked_for() {
        assert_eq!(
            [0, 1500, 1536, 2048].map(|size| Units::Exact.request(size)),
            ["0", "1500M", "1.50G", "2G"]
        );
        assert_eq!(Units::Unconverted.request(2048), "2048M");
        assert_eq!(Units::named("g").unwrap().request(100), "0.10G");
        assert_eq!(Units::named("K").unwrap().request(1), "1024K");
        assert_eq!(Units::Exact.peak(Bytes(5000)), "5K");
    }
}
