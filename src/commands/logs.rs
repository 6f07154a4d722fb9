//! `highwater logs` prints the output of a task's attempt.

use std::process::ExitCode;

use clap::Args;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last`
    run: String,
    /// The task's name
    task: String,
    /// Keep printing until the task ends
    #[arg(long, short)]
    follow: bool,
    /// Which attempt's, counted from 1 [default: the latest]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(
    Arguments { run, task, follow, attempt, client: options }: Arguments,
) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    let mut whole = Vec::new();
    let take = |piece: &[u8]| if options.json { whole.extend_from_slice(piece) } else { print::bytes(piece) };
    read(&mut client, &run, &task, attempt, follow, take).await?;
    if options.json {
        print::json(&serde_json::json!({ "task": task, "log": String::from_utf8_lossy(&whole) }));
    }
    Ok(ExitCode::SUCCESS)
}

/// Streams a log, and passes each piece of it to `take`.
pub async fn read(
    client: &mut Client,
    run: &str,
    task: &str,
    attempt: Option<u32>,
    follow: bool,
    mut take: impl FnMut(&[u8]),
) -> Result<(), Failure> {
    let mut query = vec![("follow", follow.to_string())];
    if let Some(number) = attempt {
        query.push(("attempt", number.to_string()));
    }
    let mut response = client.stream(&["runs", run, "tasks", task, "log"], &query).await?;
    while let Some(piece) = response.chunk().await.map_err(|error| client.unreachable(&error))? {
        take(&piece);
    }
    Ok(())
}
