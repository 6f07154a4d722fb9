//! A count of all writes and a checksum of all entries. Each write updates them, so that lost data can be detected.

use serde::{Deserialize, Serialize};

pub const TALLY: &[u8] = b"#tally";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub writes: u64,
    /// The sum of the [`checksum`]s of all entries but the tally's own.
    pub sum: u32,
}

pub fn checksum(key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc32fast::hash(key));
    hasher.update(value);
    hasher.finalize()
}
