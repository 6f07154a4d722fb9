//! `highwater retry` runs again the tasks of a run that did not succeed, or whose outputs have been lost.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::{Retry, Run};

use crate::args::{self, BoundArgs, ClientArgs};
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::follow;

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last`
    run: String,
    #[command(flatten)]
    bounds: BoundArgs,
    /// Give its tasks this shell's environment, in place of the one that the run was started with
    #[arg(long)]
    new_env: bool,
    /// Print the run's id and return, leaving it running
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(
    Arguments { run, bounds, new_env, detach, client: options }: Arguments,
) -> Result<ExitCode, Failure> {
    let mut client = Client::connect_to_retry(&options.target, detach).await?;
    let signals = Signals::stop()?;
    let retry = Retry { caller: new_env.then(args::caller), bounds: bounds.bounds() };
    let run: Run = client.post(&["runs", &run, "retry"], &retry).await?;
    if detach {
        return Ok(super::run::started(&run, options.json));
    }
    follow::to_the_end(&mut client, run.id, Some(signals), options.json).await
}
