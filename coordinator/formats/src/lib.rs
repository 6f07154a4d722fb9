//! Traces, benchmarks and logs in; observations out. Pure: the caller brings the bytes.

mod cell;
mod collector;
mod error;
mod fingerprint;
mod json;
mod limits;
mod naming;
mod native;
mod nextflow;
mod recognise;
mod rules;
mod sacct;
mod snakemake;
mod spark;
mod table;
mod text;
mod wfformat;

use std::collections::BTreeMap;
use std::io::Read;

use highwater_common::api::Skip;
use highwater_common::history::Observation;

use self::collector::Collector;
use self::error::Fault;
use self::recognise::Layout;
use self::table::Table;
use self::text::Text;

pub use error::ReadError;
pub use fingerprint::Fingerprint;
pub use limits::{MAX_FILE_BYTES, MAX_ROWS, check_size};
pub use naming::{KindName, Naming};
pub use native::CsvWriter;
pub use recognise::Format;
pub use rules::{Benchmark, rules_in_snakefile, rules_of};

/// One attempt, job or application.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub kind: KindName,
    /// Tells it from the other rows of its kind, and is the same each time that the file is read.
    pub fingerprint: Fingerprint,
    pub observation: Observation,
}

/// What a file holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub format: Format,
    /// In the file's order.
    pub rows: Vec<Row>,
    pub skipped: BTreeMap<Skip, u64>,
    /// What was assumed, or left unknown.
    pub notices: Vec<String>,
    /// Some rows name no kind, and have theirs from the file's path.
    pub is_named_by_path: bool,
}

/// Reads the rows to import from a file of any format.
pub fn read(input: impl Read, naming: &Naming) -> Result<Reading, ReadError> {
    read_into(input, Collector::new(naming, false))
}

/// Like [`read`], but keeps rows whose memory was not measured, so that Highwater's CSV gives one for each of its own.
pub fn read_every_row(input: impl Read, naming: &Naming) -> Result<Reading, ReadError> {
    read_into(input, Collector::new(naming, true))
}

/// Like [`read`], for a benchmark whose rule [`rules_of`] has found.
pub fn read_of_rule(input: impl Read, naming: &Naming, rule: &str) -> Result<Reading, ReadError> {
    read_into(input, Collector::new(naming, false).of_rule(rule))
}

fn read_into(mut input: impl Read, mut rows: Collector) -> Result<Reading, ReadError> {
    match rows.naming().check().and_then(|()| parse(&mut input, &mut rows)) {
        Ok(format) => Ok(rows.finish(format)),
        Err(fault) => Err(fault.in_file(rows.naming().file_label())),
    }
}

fn parse(input: &mut dyn Read, rows: &mut Collector) -> Result<Format, Fault> {
    let mut text = Text::open(input)?;
    let (format, layout) = recognise::recognise(text.head())?;
    match (format, layout) {
        (Format::Spark, _) => spark::read(text, rows),
        (Format::Snakemake, Layout::Json) => snakemake::read_lines(text, rows),
        (Format::Sacct, Layout::Json) => sacct::read_json(text, rows),
        (Format::WfFormat, _) | (_, Layout::Json) => wfformat::read(text, rows),
        (_, Layout::Table(dialect)) => {
            text.skip(dialect.header_offset);
            let table = Table::new(text, format, dialect);
            match format {
                Format::Nextflow => nextflow::read(table, rows),
                Format::Sacct => sacct::read_table(table, rows),
                Format::Snakemake => snakemake::read_table(table, rows),
                _ => native::read(table, rows),
            }
        }
    }?;
    Ok(format)
}
