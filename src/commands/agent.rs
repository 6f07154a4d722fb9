//! `highwater agent`, the daemon that runs a coordinator's tasks on one node.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use highwater_agent::{Agent, Config, HttpLink, PeerAddress, PeerListen, Peering};
use highwater_peers::Dialer;
use tokio::sync::oneshot;

use crate::daemon::allocation::{self, Watched};
use crate::daemon::{self, NodeArgs, Request, Supervisor};
use crate::failure::Failure;
use crate::remote::{Remote, Trust};

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7421);

#[derive(Args)]
pub struct Arguments {
    /// The coordinator, such as https://head:7420 or http://127.0.0.1:7420
    #[arg(long, env = "HIGHWATER_COORDINATOR", value_name = "URL")]
    coordinator: String,
    /// The file with an agent's token, such as the coordinator's agent.token
    #[arg(long, env = "HIGHWATER_TOKEN_FILE", value_name = "FILE")]
    token_file: PathBuf,
    #[command(flatten)]
    trust: Trust,
    /// Where the node's identity, its tasks' logs and the files of runs without a workdir are kept
    #[arg(long, env = "HIGHWATER_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    node: NodeArgs,
    /// The user for tasks whose submitter's token names none [default: the agent's own]
    #[arg(long, env = "HIGHWATER_RUN_AS", value_name = "USER")]
    run_as: Option<String>,
    /// Where to answer /health, /ready and /metrics. Each agent on a host needs its own [default: 127.0.0.1:7421,
    /// and none with --slurm]
    #[arg(long, env = "HIGHWATER_NODE_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where other nodes get this node's data: an IP address, a port, both, or `off` to be reached only through the
    /// coordinator. `auto` is a free port at the address by which this node reaches the coordinator
    #[arg(long, env = "HIGHWATER_PEER_LISTEN", value_name = "ADDRESS", default_value = "auto")]
    peer_listen: PeerListen,
    /// The IP address, port or both that other nodes must call instead, as when this node is behind NAT
    #[arg(long, env = "HIGHWATER_PEER_ADVERTISE", value_name = "ADDRESS", value_parser = PeerAddress::callable)]
    peer_advertise: Option<PeerAddress>,
    /// Take the node's name, memory, cpus, GPUs and end from the Slurm job that this runs in
    #[arg(long)]
    slurm: bool,
    /// Check the settings, the token file and the CA file, and exit
    #[arg(long)]
    check: bool,
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments {
        coordinator,
        token_file,
        trust,
        state_dir,
        mut node,
        run_as,
        listen,
        peer_listen,
        peer_advertise,
        slurm,
        check,
    } = arguments;
    let mut supervisor = Supervisor::new()?;
    let remote = Remote::new(&coordinator, &token_file, &trust)?;
    let link = HttpLink::new(remote.http(), &coordinator, &remote.token).map_err(Failure::bad_input)?;
    let state_dir = std::path::absolute(state_dir).map_err(Failure::bad_input)?;
    let allocation = slurm.then(|| allocation::join(&mut node)).transpose().map_err(Failure::BadInput)?;
    let listen = if slurm { listen } else { listen.or(Some(DEFAULT_LISTEN)) };
    let uplink = remote.uplink();
    let dialer = Dialer::new(Arc::new(uplink.clone()));
    let peering = Peering { listen: peer_listen, advertise: peer_advertise, dialer, uplink: Some(uplink) };
    let config = Config { listen, peering, task_user: run_as, allocation, ..node.config(state_dir)? };
    if check {
        return config.check().map(|()| ExitCode::SUCCESS).map_err(Failure::bad_input);
    }
    daemon::start_logging();
    if config.task_user.is_none() && nix::unistd::geteuid().is_root() {
        tracing::warn!("tasks run as root unless their token names a user. --run-as changes that");
    }
    let (link, is_alone) = Watched::new(link);
    let agent = Agent::start(config, link).await.map_err(Failure::bad_input)?;
    highwater_agent::allow_many_files();
    // The watchdog's check runs on the thread of the agent's loop, so it can be empty: if it runs, the loop is not stuck.
    supervisor.ready(|| async {});
    let (stop, stopped) = oneshot::channel();
    let reload = async {
        if supervisor.next().await == Request::Stop {
            _ = stop.send(());
            std::future::pending().await
        }
    };
    let mut running = std::pin::pin!(agent.run(async {
        tokio::select! {
            _ = stopped => {}
            () = is_alone, if slurm => tracing::warn!("giving up the allocation, as no coordinator takes this agent"),
        }
    }));
    tokio::select! {
        ended = &mut running => return ended.map(|()| ExitCode::SUCCESS).map_err(Failure::bad_input),
        () = reload => {}
    }
    Err(supervisor.reload())
}
