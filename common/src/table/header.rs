//! Finds a table's separator and header by the names of its columns, below any titles and comments.

use super::reader::Reader;
use super::row::Row;

/// The header must be among this many rows that are not blank.
const ROWS_SEARCHED: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub separator: u8,
    pub header_line: u64,
}

/// How well a row fits as the header. A higher rank fits better.
pub struct Rating<Rank> {
    pub rank: Rank,
    /// The rows below need not be tried with this separator.
    pub is_certain: bool,
}

/// Cuts the first rows with each separator, and returns the row that `rate` ranks highest. Of equal rows it returns
/// the one with the earlier separator, and then the earlier line.
pub fn find_header<Rank: Ord>(
    text: &[u8],
    separators: &[u8],
    rate: impl Fn(&Row, u8) -> Option<Rating<Rank>>,
) -> Option<(Layout, Rank)> {
    let mut best: Option<(Layout, Rank)> = None;
    for (separator, rows) in first_rows(text, separators) {
        for row in rows {
            let Some(Rating { rank, is_certain }) = rate(&row, separator) else { continue };
            if best.as_ref().is_none_or(|(_, highest)| rank > *highest) {
                best = Some((Layout { separator, header_line: row.line }, rank));
            }
            if is_certain {
                break;
            }
        }
    }
    best
}

/// Returns each separator with the trimmed rows that it gives. If the text declares a separator, only that is tried.
pub(super) fn first_rows(
    text: &[u8],
    separators: &[u8],
) -> impl Iterator<Item = (u8, impl Iterator<Item = Row>)> {
    let (separators, first_line) =
        declared_separator(text).map_or((separators.to_vec(), 1), |it| (vec![it], 2));
    separators.into_iter().map(move |separator| {
        let rows = Reader::new(text, separator, first_line).map_while(Result::ok).filter_map(Row::trimmed);
        (separator, rows.take(ROWS_SEARCHED).filter(|row| !row.has_open_quote))
    })
}

/// Reads Excel's `sep=;` from the first line.
fn declared_separator(text: &[u8]) -> Option<u8> {
    let line = text.split(|byte| *byte == b'\n').next()?;
    let (key, value) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
    let (&separator, rest) = value.split_first().filter(|_| key.eq_ignore_ascii_case(b"sep="))?;
    let is_padded = rest.iter().all(|byte| [separator, b'"', b' '].contains(byte));
    (is_padded && !separator.is_ascii_alphanumeric() && separator != b'"').then_some(separator)
}
