//! The formats that can be imported, and the headings by which their tables are known.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Highwater,
    Nextflow,
    Sacct,
    Snakemake,
    Spark,
    WfFormat,
    Curves,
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
            Self::Curves => "a file of memory curves",
        })
    }
}

/// Two of a format's headings are enough to recognise it, even if the heading for memory is missing.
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

/// Strips a heading of its case, spaces and punctuation, so that `Peak RSS` equals `peak_rss`.
pub fn heading_key(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || *c == '%');
    kept.map(|c| c.to_ascii_lowercase()).collect()
}

/// Returns the format that has the most of these cells as headings, and how many it has.
pub fn format_of(cells: &[String]) -> Option<(usize, Format)> {
    let keys: Vec<String> = cells.iter().map(|cell| heading_key(cell)).collect();
    let count = |known: &[&str]| known.iter().filter(|known| keys.iter().any(|key| key == *known)).count();
    let counts = HEADINGS.iter().rev().map(|(format, known)| (count(known), *format));
    counts.max_by_key(|(count, _)| *count).filter(|(count, _)| *count >= 2)
}
