//! The room that a cap must leave above what is in use.

use highwater_common::units::Bytes;

/// Returns true if `used` leaves too little of `cap` for page tables and the program's own code.
pub fn nearly_fills(used: Bytes, cap: Bytes) -> bool {
    used + part(used, 64) + Bytes::mib(1) > cap
}

/// Returns a size that `used` does not nearly fill. It has some extra room, so that a slow rise does not change the
/// reservation at every sample.
pub fn with_margin(used: Bytes) -> Bytes {
    used + part(used, 16) + Bytes::mib(2)
}

pub fn part(whole: Bytes, parts: u64) -> Bytes {
    Bytes(whole.0 / parts.max(1))
}
