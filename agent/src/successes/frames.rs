//! The layout of a list's file: a header, and then frames that can each be checked alone. Pure.
//!
//! A frame is a mark, the payload's length, the payload, a checksum, and the frame's *order* twice. The order is the
//! time of writing in nanoseconds, raised if need be so that it rises within a file and from one run to the next.

use std::ops::Range;

use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The number is the version of the format.
pub const HEADER: &[u8] = b"highwater successes 1\n";
const ANY_HEADER: &[u8] = b"highwater successes ";
const MARK: &[u8; 4] = b"\n\xf5hw";
const BEFORE_PAYLOAD: usize = MARK.len() + size_of::<u32>();
const AFTER_PAYLOAD: usize = size_of::<u64>() + ENDING;
/// The length of a frame's last part, which has its order and the complement of that.
pub const ENDING: usize = 2 * size_of::<u64>();

/// Returns true for the start of a file that another version of the format has written.
pub fn is_of_another_version(start: &[u8]) -> bool {
    start.len() >= HEADER.len() && start.starts_with(ANY_HEADER) && !start.starts_with(HEADER)
}

/// Adds a frame. A payload of 4 GiB or more gives a frame that counts as damaged.
pub fn push(bytes: &mut Vec<u8>, order: u64, payload: &[u8]) {
    bytes.extend(MARK);
    bytes.extend(u32::try_from(payload.len()).unwrap_or(0).to_le_bytes());
    bytes.extend(payload);
    for number in [xxh3_64_with_seed(payload, order), order, !order] {
        bytes.extend(number.to_le_bytes());
    }
}

fn number_at(bytes: &[u8], start: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(start..)?.first_chunk()?))
}

/// Returns the order of the frame with which the bytes end, or `None` if they end in damage.
pub fn last_order(bytes: &[u8]) -> Option<u64> {
    let start = bytes.len().checked_sub(ENDING)?;
    number_at(bytes, start).filter(|order| number_at(bytes, start + size_of::<u64>()) == Some(!order))
}

pub struct Frame {
    pub order: u64,
    pub payload: Range<usize>,
}

fn frame_at(bytes: &[u8], start: usize) -> Option<Frame> {
    let length = u32::from_le_bytes(*bytes.get(start..)?.strip_prefix(MARK)?.first_chunk()?);
    let payload = start + BEFORE_PAYLOAD..start + BEFORE_PAYLOAD + length as usize;
    let order = last_order(bytes.get(..payload.end + AFTER_PAYLOAD)?)?;
    let is_sound = number_at(bytes, payload.end)? == xxh3_64_with_seed(&bytes[payload.clone()], order);
    is_sound.then_some(Frame { order, payload })
}

/// Returns the frames of a file, with `None` for each stretch of damage.
pub fn read(bytes: &[u8]) -> impl Iterator<Item = Option<Frame>> {
    // A writer makes its file for a line, so a file without any has lost that.
    let has_header = bytes.starts_with(HEADER) && bytes.len() > HEADER.len();
    let mut next = if has_header { HEADER.len() } else { bytes.len() };
    let frames = std::iter::from_fn(move || {
        let rest = bytes.get(next..).filter(|rest| !rest.is_empty())?;
        let frame = frame_at(bytes, next);
        next = match &frame {
            Some(frame) => frame.payload.end + AFTER_PAYLOAD,
            None => memmem::find(&rest[1..], MARK).map_or(bytes.len(), |offset| next + 1 + offset),
        };
        Some(frame)
    });
    (!has_header).then_some(None).into_iter().chain(frames)
}
