//! Reads other tools' traces, benchmarks and logs as observations, and reads and writes Highwater's own CSV.
//! The crate opens no files: the caller supplies a reader.

mod cell;
mod collector;
mod curves;
mod error;
mod fingerprint;
mod format;
mod input;
mod job_state;
mod json;
mod limits;
mod naming;
mod native;
mod nextflow;
mod reading;
mod recognise;
mod rules;
mod sacct;
mod snakemake;
mod spark;
mod table;
mod wfformat;

use std::io::Read;

use self::collector::Collector;
use self::error::Fault;
use self::input::Input;
use self::table::Table;

pub use error::ReadError;
pub use fingerprint::Fingerprint;
pub use format::Format;
pub use limits::{MAX_FILE_BYTES, MAX_ROWS, check_size};
pub use naming::{KindName, Naming};
pub use native::CsvWriter;
pub use reading::{Reading, Row};
pub use rules::{Benchmark, rules_in_snakefile, rules_of};

/// Reads the rows to import from a file of any format.
pub fn read(input: impl Read, naming: &Naming) -> Result<Reading, ReadError> {
    read_into(input, Collector::new(naming, false))
}

/// Like [`read`], but keeps rows whose memory was not measured, so that Highwater's CSV loses no row.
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

fn parse(file: &mut dyn Read, rows: &mut Collector) -> Result<Format, Fault> {
    let input = Input::open(file)?;
    let (format, layout) = recognise::recognise(input.head())?;
    match (format, layout) {
        (Format::Curves, _) => curves::read(input, rows),
        (Format::Spark, _) => spark::read(input, rows),
        (Format::Snakemake, None) => snakemake::read_lines(input, rows),
        (Format::Sacct, None) => sacct::read_json(input, rows),
        (Format::WfFormat, _) | (_, None) => wfformat::read(input, rows),
        (_, Some(layout)) => {
            let table = Table::new(input, format, layout);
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
