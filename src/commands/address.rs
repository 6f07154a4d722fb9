//! `highwater address` prints where the coordinator listens, and starts a local server if that is needed.

use std::process::ExitCode;

use clap::Args;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    client: ClientArgs,
}

pub fn execute(Arguments { client: options }: &Arguments) -> Result<ExitCode, Failure> {
    let address = Client::connect(&options.target)?.address(None);
    if options.json {
        print::line(serde_json::to_string(&address).map_err(Failure::bad_input)?);
    } else {
        print::line(address.url);
    }
    Ok(ExitCode::SUCCESS)
}
