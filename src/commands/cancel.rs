//! `highwater cancel` cancels a run, and waits briefly for it to end.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::Run;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::{follow, print};

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last`
    run: String,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { run, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    let id = follow::cancel(&mut client, &run).await?.id;
    let run: Run = client.get(&["runs", &id.to_string()], &[("wait", "10s".into())]).await?;
    if options.json {
        print::json(&run);
    } else if run.state.has_ended() {
        print::line(print::runs::headline(&run));
    } else {
        print::line(format_args!(
            "Run {} is being cancelled, but has tasks that have not yet ended.",
            id.short()
        ));
    }
    Ok(ExitCode::SUCCESS)
}
