//! Orders texts as people count, so that `chr2` comes before `chr10`.

use std::cmp::Ordering;

/// Splits a text into single bytes and whole numbers. The keys of two pieces compare as the pieces should.
fn pieces(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    text.as_bytes().chunk_by(|one, next| one.is_ascii_digit() && next.is_ascii_digit()).map(|piece| {
        if !piece[0].is_ascii_digit() {
            return (piece[0], 0, piece);
        }
        let digits = &piece[piece.iter().take_while(|digit| **digit == b'0').count()..];
        (b'0', digits.len(), digits)
    })
}

/// Texts that differ only in leading zeros are ordered by their bytes.
pub(super) fn compare(one: &str, other: &str) -> Ordering {
    pieces(one).cmp(pieces(other)).then_with(|| one.cmp(other))
}
