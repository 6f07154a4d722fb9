//! `highwater ui` opens the web pages in a browser, signed in with a one-time ticket.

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

/// How often the local server is polled. This is well below the time after which an idle one exits.
const KEEP_ALIVE: Duration = Duration::from_millis(400);
/// How long a browser gets to read the file that redirects it to the page.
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
        // A browser sends a host's cookies to all its ports, and other users of this machine may listen on some. A
        // random host name keeps the cookie from them.
        url.set_host(Some(&format!("highwater-{}.localhost", &Uuid::new_v4().simple().to_string()[..12])))
            .map_err(Failure::internal)?;
    }
    options.show(&Address { url: url.to_string() }, |address| print::line(&address.url));
    let redirect_file = if no_browser { None } else { open(&url).ok() };
    if !no_browser && redirect_file.is_none() {
        note("No browser could be started. Open that address in one.");
    }
    if !client.is_local() {
        tokio::select! {
            () = tokio::time::sleep(redirect_file.as_ref().map_or(Duration::ZERO, |_| BROWSER_START)) => {}
            _ = signals.next() => {}
        }
        return Ok(ExitCode::SUCCESS);
    }
    note("This keeps the local server up. Press Ctrl-C when you are done.");
    while *client.url() == base {
        tokio::select! {
            () = tokio::time::sleep(KEEP_ALIVE) => drop(client.get::<NodeList>(&["nodes"], &[]).await?),
            _ = signals.next() => return Ok(ExitCode::SUCCESS),
        }
    }
    Err(Failure::Unreachable("the local server has left. Run `highwater ui` again".into()))
}

/// Starts a browser on a private file that redirects to `url`. The URL holds a ticket, and every user can read a
/// command line.
fn open(url: &Url) -> std::io::Result<NamedTempFile> {
    let mut redirect_file = tempfile::Builder::new().prefix("highwater-").suffix(".html").tempfile()?;
    write!(
        redirect_file,
        r#"<!doctype html><meta http-equiv="refresh" content="0; url={}">"#,
        url.as_str().replace('&', "&amp;")
    )?;
    let browser = std::env::var_os("BROWSER").unwrap_or("xdg-open".into());
    let mut command = Command::new(browser);
    // The browser gets its own process group, so that Ctrl-C does not close it.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
        .arg(redirect_file.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(redirect_file)
}
