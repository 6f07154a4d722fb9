//! Formats and prints the commands' output. Results go to stdout, and progress goes to stderr.

pub mod backtest;
pub mod history;
pub mod jobs;
pub mod lineage;
pub mod meter;
pub mod nodes;
pub mod plan;
pub mod preview;
pub mod progress;
pub mod runs;
pub mod tune;

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::time::SystemTime;

use comfy_table::{CellAlignment, Table, presets};
use highwater_common::api::CpuBasis;
use highwater_common::text::escape_invisible;
use highwater_common::units::Cpus;
use highwater_common::units::{Time, duration};
use serde::Serialize;

/// Writes to stdout. If the reader has exited, as `head` does, the program ends quietly.
pub fn bytes(bytes: &[u8]) {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(128 + libc::SIGPIPE),
        Err(error) => {
            note(format_args!("error: cannot write the result: {error}"));
            std::process::exit(1);
        }
    }
}

pub fn line(text: impl Display) {
    bytes(escape_invisible(&format!("{text}\n")).as_bytes());
}

/// Writes a line to stderr. Errors are ignored, since the terminal may be gone.
pub fn note(text: impl Display) {
    _ = std::io::stderr().write_all(escape_invisible(&format!("{text}\n")).as_bytes());
}

pub fn json(value: &impl Serialize) {
    line(serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Prints a table. A column whose heading starts with `>` is aligned to the right.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| harmless(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if heading.starts_with('>') {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    line(table.trim_fmt());
}

/// Makes one line of untrusted text safe to print, by replacing the characters that a terminal would act on.
pub fn harmless(text: &str) -> String {
    let text = escape_invisible(text);
    text.chars().map(|c| if c.is_control() && c != '\t' { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Words the cpus that a task counts as, if they are learned and are not the default of one.
pub fn learned_cpus(cpus: Option<Cpus>, basis: Option<CpuBasis>) -> Option<String> {
    let cpus = cpus.filter(|cpus| *cpus != Cpus::ONE && basis.is_some_and(CpuBasis::is_learned))?;
    Some(format!("{cpus} cpus (learned)"))
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn seconds(seconds: f64) -> String {
    duration::human(duration::from_seconds(seconds))
}

/// Writes the time from `start` to `end`, or to now.
pub fn elapsed(start: Time, end: Option<Time>) -> String {
    duration::human(end.unwrap_or_else(|| SystemTime::now().into()) - start)
}

pub fn from_now(time: Time) -> String {
    elapsed(SystemTime::now().into(), Some(time))
}

pub fn ago(time: Time) -> String {
    format!("{} ago", elapsed(time, None))
}
