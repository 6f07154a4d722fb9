//! Tells a file's format from its start, or says why it is none of them.

use std::fmt;

use crate::error::{Fault, excerpt};
use crate::limits::HEAD_LINES;
use crate::sacct;
use crate::table::{Dialect, heading_key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Highwater,
    Nextflow,
    Sacct,
    Snakemake,
    Spark,
    WfFormat,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Highwater => "Highwater's CSV",
            Self::Nextflow => "a Nextflow trace",
            Self::Sacct => "sacct output",
            Self::Snakemake => "a Snakemake benchmark",
            Self::Spark => "a Spark event log",
            Self::WfFormat => "WfFormat",
        })
    }
}

pub enum Layout {
    Table(Dialect),
    Json,
}

/// A header with two of a format's headings is taken for it, even if the one for memory is missing.
const HEADINGS: [(Format, &[&str]); 4] = [
    (Format::Highwater, &["kind", "inputbytes", "peakbytes", "durations", "requestedbytes"]),
    (Format::Snakemake, &["s", "hms", "maxrss", "maxvms", "maxuss", "maxpss", "meanload"]),
    (Format::Sacct, &["jobid", "jobidraw", "jobname", "state", "maxrss", "elapsed", "reqmem", "exitcode"]),
    (
        Format::Nextflow,
        &[
            "taskid", "hash", "nativeid", "name", "process", "status", "realtime", "peakrss", "peakvmem",
            "rss",
        ],
    ),
];

const PACKED: [(&[u8], &str); 7] = [
    (b"\x1f\x8b", "compressed with gzip. Unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd. Unpack it first"),
    (b"\xfd7zXZ", "compressed with xz. Unpack it first"),
    (b"BZh", "compressed with bzip2. Unpack it first"),
    (b"LZ4Block", "compressed with lz4. Unpack it, or set spark.eventLog.compress=false"),
    (b"\x82SNAPPY", "compressed with Snappy. Unpack it, or set spark.eventLog.compress=false"),
    (b"PK\x03\x04", "a zip archive or a workbook. Unpack it, or save it as CSV"),
];

/// The format that most of these headings belong to, and their number.
pub fn format_of(keys: &[String]) -> Option<(usize, Format)> {
    let count = |known: &[&str]| known.iter().filter(|known| keys.iter().any(|key| key == *known)).count();
    let counts = HEADINGS.iter().rev().map(|(format, known)| (count(known), *format));
    counts.max_by_key(|(count, _)| *count).filter(|(count, _)| *count >= 2)
}

pub fn recognise(head: &[u8]) -> Result<(Format, Layout), Fault> {
    if let Some((_, what)) = PACKED.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(Fault::new(format!("the file is {what}")));
    }
    let text = String::from_utf8_lossy(head);
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("```"));
    let Some(first) = first else { return Err(Fault::new("the file is empty")) };
    if first.starts_with('{') {
        let is_sacct = !first.contains("\"Event\"") && sacct::is_json(&text);
        return Ok((if is_sacct { Format::Sacct } else { json_format(first) }, Layout::Json));
    }
    match find_header(head) {
        Some((format, dialect)) => Ok((format, Layout::Table(dialect))),
        None => Err(Fault::at(1, why_unknown(first))),
    }
}

fn json_format(first_line: &str) -> Format {
    let has = |key: &str| first_line.contains(&format!("\"{key}\""));
    match (has("workflow") || has("schemaVersion"), has("Event"), has("max_rss")) {
        (false, true, _) => Format::Spark,
        (_, _, true) if has("h:m:s") || !has("workflow") => Format::Snakemake,
        _ => Format::WfFormat,
    }
}

/// Tries each mark in each line as the separator. The split with the most known headings wins, so a title loses.
fn find_header(head: &[u8]) -> Option<(Format, Dialect)> {
    let (mut offset, mut best) = (0, None);
    for (line, bytes) in (1..).zip(head.split_inclusive(|byte| *byte == b'\n').take(HEAD_LINES)) {
        let text = String::from_utf8_lossy(bytes);
        let is_mark = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"\"\n\0_".contains(byte);
        // A space comes last, since it also pads the cells between other separators.
        for separator in (0..128).filter(|byte| *byte != b' ').chain([b' ']).filter(is_mark) {
            if !bytes.contains(&separator) {
                continue;
            }
            let keys: Vec<String> = text.split(char::from(separator)).map(heading_key).collect();
            let Some((count, format)) = format_of(&keys) else { continue };
            let is_plausible = separator != b' ' || (count > 2 && !text.contains(['\t', ',', ';', '|']));
            // A later header of the same table, from concatenation, must not win over the first.
            let is_better = best.is_none_or(|(most, _, _, at, _)| count > most && (at == line || most < 3));
            if is_plausible && is_better {
                best = Some((count, format, separator, line, offset));
            }
        }
        offset += bytes.len();
    }
    best.map(|(_, format, separator, line, offset)| (format, Dialect::new(head, separator, line, offset)))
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
             output or Highwater's CSV, each with its header, or a Spark event log or WfFormat",
            excerpt(first_line)
        )
    }
}
