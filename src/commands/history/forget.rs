//! `highwater history forget`.

use clap::Args;
use highwater_common::api::Forgotten;
use reqwest::Method;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// The kind, as `highwater history` lists it
    kind: String,
}

pub async fn execute(Arguments { kind }: Arguments, options: &ClientArgs) -> Result<(), Failure> {
    let mut client = Client::connect(&options.target)?;
    let response = client.send(Method::DELETE, &["kinds", &kind], |request| request).await?;
    let gone: Forgotten = response.json().await.map_err(|error| client.unreachable(&error))?;
    if options.json {
        print::json(&gone);
    } else {
        print::line(format_args!("Forgot {} of {kind}.", print::counted(gone.forgotten, "observation")));
    }
    Ok(())
}
