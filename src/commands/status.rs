//! `highwater status` lists runs, or shows or watches one.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::{Run, RunPage};

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::{follow, print};

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last` [default: list the latest runs]
    run: Option<String>,
    /// Watch the run, or else the last one, until it ends. Ctrl-C only stops watching
    #[arg(long, short)]
    watch: bool,
    /// How many runs to list
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: usize,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(
    Arguments { run, watch, limit, client: options }: Arguments,
) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    let Some(run) = run.or_else(|| watch.then(|| "last".into())) else {
        let page: RunPage = client.get(&["runs"], &[("limit", limit.to_string())]).await?;
        match &page.runs[..] {
            _ if options.json => print::json(&page),
            [] => print::line("There are no runs yet."),
            runs => print::runs::list(runs),
        }
        return Ok(ExitCode::SUCCESS);
    };
    let run: Run = client.get(&["runs", &run], &[]).await?;
    if watch {
        return follow::to_the_end(&mut client, run.id, None, options.json).await;
    }
    follow::show(&mut client, run, options.json).await?;
    Ok(ExitCode::SUCCESS)
}
