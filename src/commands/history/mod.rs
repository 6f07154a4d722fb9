//! `highwater history` shows what has been learned. Its subcommands import, export, forget and replay history.

mod backtest;
mod export;
mod forget;
mod import;
mod show;
mod snakefile;

use std::process::ExitCode;

use clap::{Args, Subcommand};

use crate::args::{ClientArgs, global_flags};
use crate::failure::Failure;

#[derive(Args)]
#[command(disable_help_subcommand = true, mut_args(global_flags))]
pub struct Arguments {
    /// A kind, such as WORKFLOW/TASK [default: list them all]
    kind: Option<String>,
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Learn from the records of Nextflow, Snakemake, Slurm, Spark or WfCommons, from memory curves or an export
    Import(import::Arguments),
    /// Write the history as CSV
    Export(export::Arguments),
    /// Remove a kind's history
    Forget(forget::Arguments),
    /// Replay a history through the predictor from nothing, and count what it and the requests would waste
    Backtest(backtest::Arguments),
}

pub async fn execute(Arguments { kind, action, client }: Arguments) -> Result<ExitCode, Failure> {
    match (kind, action) {
        (kind, None) => show::execute(kind, &client).await,
        (Some(kind), Some(_)) => Err(Failure::BadInput(format!("`{kind}` must come after the subcommand"))),
        (None, Some(Action::Import(arguments))) => import::execute(arguments, &client).await,
        (None, Some(Action::Export(arguments))) => export::execute(arguments, &client).await,
        (None, Some(Action::Forget(arguments))) => forget::execute(arguments, &client).await,
        (None, Some(Action::Backtest(arguments))) => backtest::execute(arguments, &client),
    }?;
    Ok(ExitCode::SUCCESS)
}
