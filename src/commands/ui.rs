//! `highwater ui`.

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use clap::Args;
use highwater_common::api::{NodeList, Run, Ticket};
use reqwest::Url;
use serde::Serialize;
use tempfile::NamedTempFile;
use uuid::Uuid;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::print::{self, note};

/// Well inside the time after which an idle local server leaves.
const KEEP_ALIVE: Duration = Duration::from_millis(400);
/// How long a browser gets to read the file that leads it to the page.
const BROWSER_START: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Arguments {
    /// Open this run's page: its id, the start of it, or `last`
    run: Option<String>,
    /// Only print the address, which signs one browser in
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Serialize)]
struct Address {
    url: String,
}

pub async fn execute(Arguments { run, no_browser, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let (mut client, mut signals) = (Client::connect(&options.target)?, Signals::stop()?);
    let run = match run {
        Some(run) => Some(client.get::<Run>(&["runs", &run], &[]).await?.id),
        None => None,
    };
    let ticket: Ticket = client.post(&["tickets"], &()).await?;
    let base = client.url().clone();
    let mut url = base.join(&ticket.path).map_err(Failure::internal)?;
    url.query_pairs_mut().extend_pairs(run.map(|id| ("next", format!("/ui/runs/{id}"))));
    if client.is_local() {
        // A browser sends a host's cookies to all its ports, and other users of this machine may have some of those.
        url.set_host(Some(&format!("highwater-{}.localhost", &Uuid::new_v4().simple().to_string()[..12])))
            .map_err(Failure::internal)?;
    }
    options.show(&Address { url: url.to_string() }, |address| print::line(&address.url));
    let signpost = if no_browser {
        None
    } else {
        open(&url).inspect_err(|_| note("No browser could be started. Open that address in one.")).ok()
    };
    if !client.is_local() {
        tokio::select! {
            () = tokio::time::sleep(signpost.as_ref().map_or(Duration::ZERO, |_| BROWSER_START)) => {}
            _ = signals.next() => {}
        }
        return Ok(ExitCode::SUCCESS);
    }
    note("The local server stays until you press Ctrl-C, and for as long as it has runs.");
    while *client.url() == base {
        tokio::select! {
            () = tokio::time::sleep(KEEP_ALIVE) => drop(client.get::<NodeList>(&["nodes"], &[]).await?),
            _ = signals.next() => return Ok(ExitCode::SUCCESS),
        }
    }
    Err(Failure::Unreachable("the local server has left. Run `highwater ui` again".into()))
}

/// Through a private file, since every user can read a browser's command line.
fn open(url: &Url) -> std::io::Result<NamedTempFile> {
    let mut signpost = tempfile::Builder::new().prefix("highwater-").suffix(".html").tempfile()?;
    write!(
        signpost,
        r#"<!doctype html><meta http-equiv="refresh" content="0; url={}">"#,
        url.as_str().replace('&', "&amp;")
    )?;
    let browser = std::env::var_os("BROWSER").unwrap_or("xdg-open".into());
    let mut command = Command::new(browser);
    // In a group of its own, so that Ctrl-C does not close it.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command.arg(signpost.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(signpost)
}
