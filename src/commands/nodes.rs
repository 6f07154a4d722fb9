//! `highwater nodes`.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::NodeList;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { client: options }: Arguments) -> Result<ExitCode, Failure> {
    let list: NodeList = Client::connect(&options.target)?.get(&["nodes"], &[]).await?;
    if options.json {
        print::json(&list)
    } else {
        print::nodes::list(&list.nodes)
    }
    Ok(ExitCode::SUCCESS)
}
