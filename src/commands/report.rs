//! `highwater report` saves a run as one HTML file.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use highwater_common::api::Run;
use serde::Serialize;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last`
    run: String,
    /// The HTML file to write, or - for stdout [default: highwater-RUN.html]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Serialize)]
struct Written {
    file: String,
}

pub async fn execute(Arguments { run, output, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    let id = client.get::<Run>(&["runs", &run], &[]).await?.id;
    let response =
        client.send(reqwest::Method::GET, &["runs", &id.to_string(), "report"], |request| request).await?;
    let report = response.bytes().await.map_err(|error| client.unreachable(&error))?;
    let output = output.unwrap_or_else(|| format!("highwater-{}.html", id.short()).into());
    if output.as_os_str() == "-" {
        print::bytes(&report);
        return Ok(ExitCode::SUCCESS);
    }
    let file = output.display().to_string();
    std::fs::write(&output, report).map_err(|error| Failure::cannot_write(&output, error))?;
    options.show(&Written { file }, |written| print::line(format_args!("Wrote {}.", written.file)));
    Ok(ExitCode::SUCCESS)
}
