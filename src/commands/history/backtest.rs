//! `highwater history backtest` replays a history file through the predictor. It needs no coordinator, and changes
//! no stored history.

use std::path::PathBuf;

use clap::Args;
use highwater_common::units::Bytes;
use highwater_formats::Naming;
use highwater_predictor::backtest::{self, NODE_MEMORY};

use crate::args::ClientArgs;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// A file of any format that `import` takes, or - for standard input
    file: PathBuf,
    /// Write a line for each row here: a JSON array of the reservations tried, in bytes
    #[arg(long, value_name = "FILE")]
    allocations: Option<PathBuf>,
    /// The memory of a node
    #[arg(long, value_name = "SIZE", default_value_t = NODE_MEMORY)]
    node_memory: Bytes,
}

pub fn execute(
    Arguments { file, allocations, node_memory }: Arguments,
    options: &ClientArgs,
) -> Result<(), Failure> {
    let (input, naming) = super::import::open(&file, Naming::default())?;
    let reading = highwater_formats::read_every_row(input, &naming).map_err(Failure::bad_input)?;
    for notice in &reading.notices {
        print::note(format_args!("note: {}", print::harmless(notice)));
    }
    for (reason, count) in &reading.skipped {
        print::note(format_args!("note: {count} left out: {reason}"));
    }
    let report =
        backtest::run(reading.rows.iter().map(|row| (&*row.kind.name, &row.observation)), node_memory);
    if let Some(path) = allocations {
        let lines = report.reservations.iter().map(|tried| format!("{}\n", serde_json::json!(tried)));
        std::fs::write(&path, lines.collect::<String>())
            .map_err(|error| Failure::cannot_write(&path, error))?;
    }
    options.show(&print::backtest::Summary::of(&report), print::backtest::Summary::print);
    Ok(())
}
