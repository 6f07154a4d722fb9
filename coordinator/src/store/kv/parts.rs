//! Splits a large value into parts, each of which has a key of its own.

/// sled moves a page of more than about 128 KiB to a blob file, which it never syncs. A page holds some
/// sixteen values, so larger values than this are stored in parts.
const PART_BYTES: usize = 3 << 10;
/// The first byte of a value that is stored in parts. The number of parts follows it. No JSON starts with this
/// byte.
pub const IN_PARTS: u8 = 0;
/// The prefix of the parts' keys.
pub const PARTS: &[u8] = b"~";

pub fn part_key(key: &[u8], part: usize) -> Vec<u8> {
    [PARTS, key, &(part as u64).to_be_bytes()].concat()
}

/// Returns the entries that hold `json`: any parts, and last the entry under `key` itself.
pub fn entries(key: Vec<u8>, json: Vec<u8>) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let parts = if json.len() > PART_BYTES { json.len().div_ceil(PART_BYTES) } else { 0 };
    let mut rest = Some((key, json));
    (0..=parts).filter_map(move |part| {
        if part < parts {
            let (key, json) = rest.as_ref()?;
            return Some((part_key(key, part), json.chunks(PART_BYTES).nth(part)?.to_vec()));
        }
        let (key, json) = rest.take()?;
        Some((key, if parts == 0 { json } else { [&[IN_PARTS], parts.to_string().as_bytes()].concat() }))
    })
}
