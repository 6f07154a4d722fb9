//! Identifies a row, so that importing a file twice adds nothing.

use std::fmt;
use std::str::FromStr;

use highwater_common::history::Observation;
use highwater_common::units::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Fingerprints are kept in stores and exports, so the way that they are computed must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).iter().take(8).fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
    }

    /// Hashes `detail` and the main measurements. Times of day are left out, since spreadsheets rewrite them.
    pub(crate) fn of_measurements(detail: &str, seen: &Observation) -> Self {
        let size = |size: Option<Bytes>| size.unwrap_or_default().0;
        let millis = seen.duration.map_or(0, |duration| (duration.as_micros() + 500) / 1000);
        Self::of(format!("{detail}\n{} {} {millis}", size(seen.peak_bytes), size(seen.input_bytes)))
    }

    /// Derives the fingerprint of a row that follows `earlier` identical rows in its file.
    pub(crate) fn repeated(self, earlier: u32) -> Self {
        if earlier == 0 { self } else { Self::of(format!("{self} {earlier}")) }
    }
}

/// The leading `h` keeps a spreadsheet from taking the fingerprint for a number.
impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "h{:016x}", self.0)
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.strip_prefix(['h', 'H']).filter(|digits| digits.len() == 16);
        let bits = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        bits.map(Self).ok_or("is not one that an export wrote. Leave the cell empty")
    }
}
