//! Reads the items of a `foreach`: the matches of a glob, the lines of a file or the rows of a sheet.

mod cells;
pub mod glob;
mod header;
mod sheet;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;

use highwater_common::units::Bytes;
use highwater_common::workflow::{Listing, MAX_ITEMS, Source};

/// The most that the listings of one `foreach` come to as JSON. A coordinator takes reports of 64 MiB.
pub const MOST_SENT: Bytes = Bytes::mib(48);

/// The items, or a phrase that names the file or pattern and what is wrong with it.
pub fn list(workdir: &Path, source: &Source) -> Result<Listing, String> {
    let read = |path: &str| text::read(&workdir.join(path));
    match source {
        Source::Glob(pattern) => glob::expand(workdir, pattern)
            .map_err(|error| format!("cannot be expanded: {error}"))
            .and_then(single_values)
            .map_err(|fault| format!("`{pattern}` {fault}")),
        Source::Lines(path) => read(path)
            .and_then(|text| single_values(text.lines().filter(|line| !line.trim().is_empty())))
            .map_err(|fault| format!("{path} {fault}")),
        Source::Sheet { path, key, columns } => read(path)
            .and_then(|text| sheet::parse(&text, key.as_deref(), columns))
            .map_err(|fault| format!("{path} {fault}")),
    }
}

fn single_values(values: impl IntoIterator<Item = impl Into<String>>) -> Result<Listing, String> {
    let mut rows = Rows::default();
    values.into_iter().try_for_each(|value| rows.push(vec![value.into()]))?;
    Ok(Listing { rows: rows.rows, ..Listing::default() })
}

/// Rows that are held to the limits as they come, since short ones can grow to many times their file's size.
#[derive(Default)]
struct Rows {
    rows: Vec<Vec<String>>,
    size: Bytes,
}

impl Rows {
    fn push(&mut self, row: Vec<String>) -> Result<(), String> {
        self.size += row_size(&row);
        self.rows.push(row);
        if self.rows.len() > MAX_ITEMS {
            Err(format!("has more than {MAX_ITEMS} items, the most that a `foreach` takes. Divide it"))
        } else if self.size > MOST_SENT {
            Err(format!(
                "has items that come to more than {MOST_SENT} as JSON. Divide it, or drop unused columns"
            ))
        } else {
            Ok(())
        }
    }
}

/// No less than its rows and columns take as JSON.
pub fn size(listing: &Listing) -> Bytes {
    listing.rows.iter().chain([&listing.columns]).map(|row| row_size(row)).sum()
}

fn row_size(row: &[String]) -> Bytes {
    let escaped = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    Bytes(3 + row.iter().map(|value| 3 + value.bytes().map(escaped).sum::<u64>()).sum::<u64>())
}
