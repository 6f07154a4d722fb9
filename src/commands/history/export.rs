//! `highwater history export` writes the history as CSV or JSON.

use std::path::PathBuf;

use clap::Args;
use highwater_common::api::ROW_COUNT_HEADER;
use highwater_common::wording::counted;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// One kind [default: the shared kinds and all your own]
    kind: Option<String>,
    /// Write the CSV here, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn execute(Arguments { kind, output }: Arguments, options: &ClientArgs) -> Result<(), Failure> {
    let is_json = options.json && output.is_none();
    let mut query = Vec::from_iter(kind.map(|kind| ("kind", kind)));
    if is_json {
        query.push(("format", "json".into()));
    }
    let mut client = Client::connect(&options.target)?;
    let response = client.stream(&["history"], &query).await?;
    let count =
        response.headers().get(ROW_COUNT_HEADER).and_then(|count| count.to_str().ok()?.parse::<u64>().ok());
    // The whole body is read first, so that a lost connection cannot replace an earlier export with half of one.
    let body = response.bytes().await.map_err(|error| client.unreachable(&error))?;
    let Some(path) = output else {
        print::bytes(&body);
        print::bytes(if is_json { b"\n" } else { b"" });
        return Ok(());
    };
    std::fs::write(&path, body).map_err(|error| Failure::cannot_write(&path, error))?;
    if options.json {
        print::json(&serde_json::json!({ "exported": count }));
    } else {
        let rows = counted(count.unwrap_or_default(), "observation");
        print::line(format_args!("Wrote {rows} to {}.", path.display()));
    }
    Ok(())
}
