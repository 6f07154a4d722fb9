//! Recognises a file's format from its start, or explains why it has none of the formats.

use std::cmp::Reverse;

use highwater_common::table::{self, Layout, Rating, Row};
use highwater_common::text::excerpt;

use crate::curves::CURVE_KEY;
use crate::error::Fault;
use crate::format::{Format, format_of};
use crate::limits::HEAD_LINES;
use crate::sacct;

/// A row with this many of a format's headings is the header, even if a row further down has more.
const CERTAIN_HEADINGS: usize = 3;

/// Returns the format, and the layout if the file is a table and not JSON.
pub fn recognise(head: &[u8]) -> Result<(Format, Option<Layout>), Fault> {
    if let Some(description) = table::describe_binary(head) {
        return Err(Fault::new(format!("the file is {description}")));
    }
    let text = String::from_utf8_lossy(head);
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("```"));
    let Some(first) = first else { return Err(Fault::new("the file is empty")) };
    let has_curves = text.contains(&format!("\"{CURVE_KEY}\""));
    if has_curves && first.starts_with(['{', '[']) && !first.contains("\"Event\"") {
        return check_curve_lines(first).map(|()| (Format::Curves, None));
    }
    if first.starts_with('{') {
        let is_sacct = !first.contains("\"Event\"") && sacct::is_json(&text);
        return Ok((if is_sacct { Format::Sacct } else { json_format(first) }, None));
    }
    match find_header(head) {
        Some((layout, format)) => Ok((format, Some(layout))),
        None => Err(Fault::at(1, why_unknown(first))),
    }
}

/// Refuses curves that were saved as one array, or spread over lines for a person to read.
fn check_curve_lines(first_line: &str) -> Result<(), Fault> {
    let filter = match first_line {
        "{" => ".",
        line if line.starts_with('[') => "'.[]'",
        _ => return Ok(()),
    };
    Err(Fault::at(
        1,
        format!("memory curves have one object on each line. Convert the file with `jq -c {filter}`"),
    ))
}

fn json_format(first_line: &str) -> Format {
    let has = |key: &str| first_line.contains(&format!("\"{key}\""));
    match (has("workflow") || has("schemaVersion"), has("Event"), has("max_rss")) {
        (false, true, _) => Format::Spark,
        (_, _, true) if has("h:m:s") || !has("workflow") => Format::Snakemake,
        _ => Format::WfFormat,
    }
}

/// Tries every punctuation mark in the first lines as the separator, and looks for a row with known headings.
fn find_header(head: &[u8]) -> Option<(Layout, Format)> {
    let head = &head[..head.split_inclusive(|byte| *byte == b'\n').take(HEAD_LINES).map(<[u8]>::len).sum()];
    let marks = (1..128_u8).filter(|byte| !byte.is_ascii_alphanumeric() && !b"\"\n_ ".contains(byte));
    // A space comes last, since it also pads the cells between other separators.
    let separators: Vec<u8> = marks.chain([b' ']).filter(|mark| head.contains(mark)).collect();
    let rate = |row: &Row, separator| {
        let (count, format) = format_of(&row.cells)?;
        let is_certain = count >= CERTAIN_HEADINGS;
        let has_other_separator = row.cells.iter().any(|cell| cell.contains(['\t', ',', ';', '|']));
        let is_plausible = separator != b' ' || (is_certain && !has_other_separator);
        is_plausible.then_some(Rating { rank: (is_certain, Reverse(row.line), count, format), is_certain })
    };
    table::find_header(head, &separators, rate).map(|(layout, (.., format))| (layout, format))
}

fn why_unknown(first_line: &str) -> String {
    if first_line.contains('\0') {
        "this is not text in UTF-8, or in UTF-16 with a byte-order mark. Save it as UTF-8".into()
    } else if first_line.matches('|').count() >= 2 {
        "this looks like sacct output without its header. Run `sacct -P` without -n or --noheader".into()
    } else if first_line.starts_with('[') {
        "this looks like a JSON array, but logs and benchmarks have one object on each line. Convert it with `jq -c '.[]'`"
            .into()
    } else {
        format!(
            "{} starts no format that can be imported. Give a Nextflow trace, a Snakemake benchmark, sacct's \
             output or Highwater's CSV, each with its header, or a Spark event log, WfFormat or memory curves",
            excerpt(first_line)
        )
    }
}
