//! `highwater submit` hands a workflow to a coordinator, to run with the agents' environment.

use std::process::ExitCode;

use clap::Args;

use crate::args::{self, ClientArgs, StartArgs};
use crate::client::Client;
use crate::failure::Failure;
use crate::follow;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    start: StartArgs,
    /// Watch the run until it ends. Ctrl-C only stops watching
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { start, wait, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let file = start.run.read()?;
    let mut submission = start.submission(&file);
    let mut client = if submission.dry_run {
        Client::connect(&options.target)?
    } else {
        Client::connect_to_start(&options.target, !wait, &file.workflow).await?
    };
    drop(file);
    // A local server has only the environment of whichever command happened to start it.
    submission.caller = client.is_local().then(args::caller);
    if submission.dry_run {
        return super::run::preview(&mut client, &submission, &options).await;
    }
    let run = follow::submit_in_turn(&mut client, &submission, None).await?;
    if wait {
        follow::to_the_end(&mut client, run.id, None, options.json).await
    } else {
        Ok(super::run::started(&run, options.json))
    }
}
