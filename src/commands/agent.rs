//! `highwater agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use highwater_agent::{Config, HttpLink};

use crate::daemon::{self, NodeArgs, Signals};
use crate::failure::Failure;
use crate::{args, client};

#[derive(Args)]
pub struct Arguments {
    /// The coordinator, such as http://127.0.0.1:7420
    #[arg(long, env = "HIGHWATER_COORDINATOR", value_name = "URL")]
    coordinator: String,
    /// The file with an agent's token, such as the coordinator's agent.token
    #[arg(long, env = "HIGHWATER_TOKEN_FILE", value_name = "FILE")]
    token_file: PathBuf,
    /// Where the node's identity and its tasks' logs are kept
    #[arg(long, env = "HIGHWATER_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    node: NodeArgs,
    /// Where to answer /health and /ready. Each agent on a host needs its own
    #[arg(long, env = "HIGHWATER_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7421")]
    listen: SocketAddr,
}

pub async fn execute(
    Arguments { coordinator, token_file, state_dir, node, listen }: Arguments,
) -> Result<ExitCode, Failure> {
    let mut signals = Signals::stop()?;
    client::parse_url(&coordinator)?;
    let link = HttpLink::new(&coordinator, &args::read_token(&token_file)?).map_err(Failure::bad_input)?;
    let config = Config {
        listen: Some(listen),
        ..node.config(std::path::absolute(state_dir).map_err(Failure::bad_input)?)?
    };
    daemon::start_logging();
    highwater_agent::run(config, link, async move { _ = signals.next().await })
        .await
        .map_err(Failure::bad_input)?;
    Ok(ExitCode::SUCCESS)
}
