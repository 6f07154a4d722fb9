//! Reads the items of a `foreach`: the matches of a glob, the lines of a file or the rows of a sheet.

mod file;
pub mod glob;
mod left_out;
mod sections;
mod sheet;
mod size;
#[cfg(test)]
mod tests;

use std::path::Path;

use highwater_common::table::may_be_value;
use highwater_common::workflow::{Listing, Source, column_name};

use self::size::Rows;
pub use self::size::{MOST_SENT, size};

/// Returns the items of a source. An error names the file or pattern and what is wrong with it.
pub fn list(workdir: &Path, source: &Source) -> Result<Listing, String> {
    match source {
        Source::Glob(pattern) => glob::expand(workdir, pattern)
            .map_err(|error| format!("cannot be expanded: {error}"))
            .and_then(single_values)
            .map_err(|fault| format!("`{pattern}` {fault}")),
        Source::Lines(path) => of_file(workdir, path, lines),
        Source::Sheet { path, columns, is_grouped, .. } => {
            let keys =
                sheet::Keys { columns: source.keys().map(column_name).collect(), may_repeat: *is_grouped };
            of_file(workdir, path, |text| sheet::parse(text, &keys, columns))
        }
    }
}

/// What a user can do about a working directory that a node lacks.
pub const UNSHARED_FOLDER_HINT: &str =
    "If the nodes do not share your folders, use `highwater submit --upload`";

/// Like [`list`], on a node. If the whole working directory is missing, an error says so.
pub fn list_on_node(workdir: &Path, source: &Source) -> Result<Listing, String> {
    list(workdir, source).map_err(|cause| match workdir.try_exists() {
        Ok(false) => {
            format!("{cause}, since the node has no folder {}. {UNSHARED_FOLDER_HINT}", workdir.display())
        }
        _ => cause,
    })
}

/// Reads and parses a file, and puts the file's name before each error and notice.
fn of_file(
    workdir: &Path,
    path: &str,
    parse: impl FnOnce(&str) -> Result<Listing, String>,
) -> Result<Listing, String> {
    let file = file::read(&workdir.join(path)).map_err(|fault| format!("{path} {fault}"))?;
    let mut listing = parse(&file.text).map_err(|fault| format!("{path} {fault}"))?;
    if !file.encoding.starts_with("UTF-") {
        listing.notices.push(format!(
            "is not UTF-8, and was read as {}. If its letters come out wrong, save it as UTF-8",
            file.encoding
        ));
    }
    for notice in &mut listing.notices {
        *notice = format!("{path} {notice}.");
    }
    Ok(listing)
}

fn lines(text: &str) -> Result<Listing, String> {
    let has_hash = |line: &str| line.trim_start().starts_with('#');
    let is_remark = |line: &str| has_hash(line) && !may_be_value(line.trim_start());
    let candidates = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !is_remark(line));
    let keeps_hashes = left_out::hashes_are_items(candidates.clone().map(|(_, line)| line));
    let (mut items, mut commented) = (Rows::default(), left_out::Commented::default());
    for (number, line) in candidates {
        if has_hash(line) && !keeps_hashes {
            commented.add(number, line);
        } else {
            let unescaped = line.strip_prefix('\\').filter(|rest| rest.starts_with('#'));
            items.push(vec![unescaped.unwrap_or(line).into()])?;
        }
    }
    let notices = commented.notice("Write an item that starts with # as \\#").into_iter().collect();
    Ok(Listing { rows: items.rows, notices, ..Listing::default() })
}

pub fn single_values(values: Vec<String>) -> Result<Listing, String> {
    let mut rows = Rows::default();
    for value in values {
        rows.push(vec![value])?;
    }
    Ok(Listing { rows: rows.rows, ..Listing::default() })
}
