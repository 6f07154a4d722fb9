//! `highwater coordinator`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use highwater_common::units::duration;
use highwater_coordinator::{Config, Coordinator, DEFAULT_LEASE};

use crate::daemon::{self, Signals};
use crate::failure::Failure;
use crate::local::Announcement;

const SHORTEST_LEASE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Arguments {
    /// Where the store and the first tokens are kept
    #[arg(long, env = "HIGHWATER_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    /// The address of the API. Port 0 takes a free one, which server.json in the state directory gives
    #[arg(long, env = "HIGHWATER_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    /// How long a node may be silent before its tasks are run elsewhere
    #[arg(long, env = "HIGHWATER_LEASE", value_name = "TIME", value_parser = lease, default_value = duration::human(DEFAULT_LEASE))]
    lease: Duration,
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = duration::parse(text).map_err(|error| error.to_string())?;
    if lease < SHORTEST_LEASE { Err("a lease must last at least 1s".into()) } else { Ok(lease) }
}

pub async fn execute(Arguments { state_dir, listen, lease }: Arguments) -> Result<ExitCode, Failure> {
    let mut signals = Signals::stop()?;
    daemon::start_logging();
    let config = Config { state_dir: state_dir.clone(), listen, lease, local: false };
    let coordinator = Coordinator::start(config).await.map_err(Failure::bad_input)?;
    let announcement = Announcement::publish(&state_dir, coordinator.address(), false)?;
    tracing::info!("listening on http://{}, with tokens in {}", coordinator.address(), state_dir.display());
    if !listen.ip().is_loopback() {
        tracing::warn!("this is plain HTTP: whoever can read the network can read the tokens");
    }
    coordinator.serve(async { _ = signals.next().await }).await;
    drop(announcement);
    Ok(ExitCode::SUCCESS)
}
