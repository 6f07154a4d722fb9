//! `highwater submit`.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::Submission;

use crate::args::{ClientArgs, RunArgs};
use crate::client::Client;
use crate::failure::Failure;
use crate::follow;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArgs,
    /// Cancel the other tasks as soon as one fails
    #[arg(long)]
    fail_fast: bool,
    /// Leave out each task that an earlier run has done, if nothing about it has changed
    #[arg(long)]
    resume: bool,
    /// Watch the run until it ends. Ctrl-C only stops watching
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(
    Arguments { run, fail_fast, resume, wait, client: options }: Arguments,
) -> Result<ExitCode, Failure> {
    let file = run.read()?;
    let submission = Submission { fail_fast, resume, ..run.submission(&file) };
    let mut client = Client::connect_to_run(&options.target, !wait, &file.workflow)?;
    drop(file);
    let run = follow::submit_in_turn(&mut client, &submission, None).await?;
    if wait {
        follow::to_the_end(&mut client, run.id, None, options.json).await
    } else {
        Ok(super::run::started(&run, options.json))
    }
}
