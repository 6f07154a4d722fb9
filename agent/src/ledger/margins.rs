//! The room that a cap must leave above what is in use.

use highwater_common::units::Bytes;

/// One thread faults in about this much in a millisecond, which is as long as a pause takes to set in.
pub const LEAST_BAND: Bytes = Bytes::mib(2);
/// This much cache, and an eighth of a step's use, is enough for readahead and writeback to work at full speed.
const STREAMING_CACHE: Bytes = Bytes::mib(32);

/// Returns true if `used` leaves too little of `cap` for page tables and the program's own code.
pub fn nearly_fills(used: Bytes, cap: Bytes) -> bool {
    tightest_cap(used) > cap
}

/// Returns a size that `used` does not nearly fill. It has some extra room, so that a slow rise does not change the
/// reservation at every sample.
pub fn with_margin(used: Bytes) -> Bytes {
    used + part(used, 16) + Bytes::mib(2)
}

/// Returns the smallest cap that `used` does not nearly fill.
pub fn tightest_cap(used: Bytes) -> Bytes {
    used + part(used, 64) + Bytes::mib(1)
}

/// Returns the guard band for a cap of this size: the room in which a step that is being paused comes to a stop. The
/// step has been seen to grow by `speed` in a millisecond.
pub fn band(size: Bytes, speed: Bytes) -> Bytes {
    speed.min(part(size, 4)).max(LEAST_BAND) + part(size, 128)
}

/// Returns the room between a step's use and its guard band, in which its use can waver without a pause.
pub fn slack(used: Bytes) -> Bytes {
    part(used, 64) + Bytes::kib(512)
}

/// Returns the room to keep for the files that a step reads and writes, if it has `cached` of them in memory.
pub fn cache_room(used: Bytes, cached: Bytes) -> Bytes {
    (cached + cached).min(STREAMING_CACHE + part(used, 8))
}

pub fn part(whole: Bytes, parts: u64) -> Bytes {
    Bytes(whole.0 / parts.max(1))
}
