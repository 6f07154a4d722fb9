//! `highwater history forget` removes a kind's history.

use clap::Args;
use highwater_common::api::Forgotten;
use highwater_common::wording::counted;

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
    let gone: Forgotten = client.delete(&["kinds", &kind]).await?;
    if options.json {
        print::json(&gone);
    } else {
        print::line(format_args!("Forgot {} of {kind}.", counted(gone.forgotten, "observation")));
    }
    Ok(())
}
