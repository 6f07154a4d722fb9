//! The room that a cap must leave above what is in use.

use highwater_common::units::Bytes;

/// Whether `used` leaves too little of `cap` for page tables and the program's own code.
pub fn nearly_fills(used: Bytes, cap: Bytes) -> bool {
    used + part(used, 64) + Bytes::mib(1) > cap
}

/// A size that `used` does not crowd, with some room so that a slow rise is not news at every sample.
pub fn with_margin(used: Bytes) -> Bytes {
    used + part(used, 16) + Bytes::mib(2)
}

pub fn part(whole: Bytes, parts: u64) -> Bytes {
    Bytes(whole.0 / parts.max(1))
}
