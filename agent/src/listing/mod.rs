//! Reads the items of a `foreach`: the matches of a glob, the lines of a file or the rows of a sheet.

mod cells;
pub mod glob;
mod header;
mod left_out;
mod sections;
mod sheet;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;

use highwater_common::units::Bytes;
use highwater_common::workflow::{Listing, MAX_ITEMS, Source};

/// The most that the listings of one `foreach` come to as JSON. A coordinator takes reports of 64 MiB.
pub const MOST_SENT: Bytes = Bytes::mib(48);

/// The most characters that a message quotes of a value.
const MOST_QUOTED: usize = 40;

/// The items, or a phrase that names the file or pattern and what is wrong with it.
pub fn list(workdir: &Path, source: &Source) -> Result<Listing, String> {
    match source {
        Source::Glob(pattern) => glob::expand(workdir, pattern)
            .map_err(|error| format!("cannot be expanded: {error}"))
            .and_then(single_values)
            .map_err(|fault| format!("`{pattern}` {fault}")),
        Source::Lines(path) => of_file(workdir, path, lines),
        Source::Sheet { path, key, columns } => {
            of_file(workdir, path, |text| sheet::parse(text, key.as_deref(), columns))
        }
    }
}

/// The faults and notices of `parse` are phrases, and this puts the file's name before each.
fn of_file(
    workdir: &Path,
    path: &str,
    parse: impl FnOnce(&str) -> Result<Listing, String>,
) -> Result<Listing, String> {
    let text = text::read(&workdir.join(path)).map_err(|fault| format!("{path} {fault}"))?;
    let mut listing = parse(&text.content).map_err(|fault| format!("{path} {fault}"))?;
    listing.notices.extend(text.guessed_encoding.map(|name| {
        format!("is not UTF-8, and was read as {name}. If its letters come out wrong, save it as UTF-8")
    }));
    listing.notices.iter_mut().for_each(|phrase| *phrase = format!("{path} {phrase}."));
    Ok(listing)
}

fn lines(text: &str) -> Result<Listing, String> {
    let filled = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let is_comment = |line: &str| line.trim_start().starts_with('#');
    let candidates = filled.filter(|(_, line)| !is_comment(line) || left_out::may_be_item(line.trim_start()));
    let keeps_hashes = left_out::hashes_are_items(candidates.clone().map(|(_, line)| line));
    let mut commented = left_out::Commented::default();
    let items = candidates.filter_map(|(number, line)| {
        if is_comment(line) && !keeps_hashes {
            commented.add(number, line);
            return None;
        }
        Some(line.strip_prefix('\\').filter(|rest| rest.starts_with('#')).unwrap_or(line))
    });
    let mut listing = single_values(items)?;
    listing.notices.extend(commented.notice("Write an item that starts with # as \\#"));
    Ok(listing)
}

/// The start of a value, fit to be shown in a message.
fn shortened(text: &str) -> String {
    let start = text.chars().take(MOST_QUOTED).map(|c| if c.is_control() { ' ' } else { c });
    start.chain(text.chars().nth(MOST_QUOTED).map(|_| '…')).collect()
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
    listing.rows.iter().chain([&listing.columns, &listing.notices]).map(|row| row_size(row)).sum()
}

fn row_size(row: &[String]) -> Bytes {
    let escaped = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    Bytes(3 + row.iter().map(|value| 3 + value.bytes().map(escaped).sum::<u64>()).sum::<u64>())
}
