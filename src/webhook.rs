//! Sends a run's outcome to a webhook. This is a mode of the binary that a node runs as a task, so the request has
//! the rights and the network of the run's user, and never those of the coordinator.
//!
//! Whoever knows a webhook's URL can often post to it, so no message has any part of the URL.

use std::ffi::OsStr;
use std::process::ExitCode;
use std::time::Duration;

use highwater_common::VERSION;
use highwater_common::api::ENDING_VARIABLE;
use highwater_coordinator::install_tls_provider;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};

use crate::print::note;
use crate::remote::is_loopback;

/// A request is repeated only if no connection was made, since the server cannot have got it then.
const CONNECTION_TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// `variable` is the name of the variable that holds the URL.
pub fn main(variable: &OsStr) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(|error| error.to_string()).and_then(|runtime| runtime.block_on(send(variable))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            note(cause);
            ExitCode::FAILURE
        }
    }
}

async fn send(variable: &OsStr) -> Result<(), String> {
    let read = |name: &OsStr| std::env::var(name).map_err(|_| format!("${} is not set", name.display()));
    let (url, body) = (read(variable)?, read(ENDING_VARIABLE.as_ref())?);
    let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("the webhook is not a URL like https://example.org/hook")?;
    let client = client_for(&url).map_err(|error| format!("TLS cannot be set up: {}", cause_of(error)))?;
    let mut tries = 1;
    let response = loop {
        let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body.clone());
        match request.send().await {
            Err(error) if error.is_connect() && tries < CONNECTION_TRIES => tokio::time::sleep(PAUSE).await,
            sent => {
                break sent.map_err(|error| format!("the webhook cannot be reached: {}", cause_of(error)))?;
            }
        }
        tries += 1;
    };
    match response.status() {
        status if status.is_success() => Ok(()),
        status if status.is_redirection() => {
            Err(format!("the webhook answered {status}, which is not followed"))
        }
        status => Err(format!("the webhook answered {status}")),
    }
}

fn client_for(url: &Url) -> reqwest::Result<Client> {
    install_tls_provider();
    let mut builder = Client::builder()
        .user_agent(format!("highwater/{VERSION}"))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // Plain HTTP must work on a node that has no CAs.
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}

fn cause_of(error: reqwest::Error) -> String {
    crate::client::root_cause(&error.without_url())
}
