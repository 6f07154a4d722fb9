//! What the long-running commands share: logging, signals, and how a node is set up.

pub mod allocation;
mod slurm;
mod supervisor;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::task::Poll;
use std::time::Duration;

use clap::Args;
use highwater_agent::EnforcementChoice;
use highwater_common::ids::NodeName;
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::check_name;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use self::slurm::SlurmArgs;
pub use self::supervisor::{Request, Supervisor};
use crate::args::assignment;
use crate::failure::Failure;

/// The hidden first argument that makes this program run as the agent's launcher.
pub const LAUNCHER: &str = "launcher";
/// The hidden subcommand that runs the local server.
pub const LOCAL_SERVER: &str = "local-server";
/// A count of GPUs up to this stands for the GPUs with ids from 0 upwards.
const MAX_GPUS: u64 = 1024;

#[derive(Args)]
pub struct NodeArgs {
    /// The node's name [default: the host's]
    #[arg(long, env = "HIGHWATER_NODE_NAME", value_parser = node_name)]
    name: Option<NodeName>,
    /// The memory for tasks [default: what the machine and the cgroup allow, less a reserve]
    #[arg(long, env = "HIGHWATER_NODE_MEMORY", value_name = "SIZE")]
    memory: Option<Bytes>,
    /// The cpus for tasks [default: all that may be used]
    #[arg(long, env = "HIGHWATER_NODE_CPUS", value_name = "N")]
    cpus: Option<Cpus>,
    /// A countable thing that the node has: a count (licence=4), or a list of ids (gpu=0,1 or gpu=0,)
    #[arg(long, env = "HIGHWATER_NODE_RESOURCES", value_name = "NAME=WHAT", value_parser = resource, value_delimiter = ' ')]
    resource: Vec<Resource>,
    /// auto, cgroup (refuse to start without one) or watchdog
    #[arg(long, env = "HIGHWATER_ENFORCEMENT", value_name = "HOW", default_value_t)]
    enforcement: EnforcementChoice,
    /// How long a run's logs stay on the node after the last of them was written, or `forever`
    #[arg(long, env = "HIGHWATER_KEEP_LOGS", value_name = "DURATION", value_parser = crate::args::retention, default_value = "30d")]
    keep_logs: Duration,
    /// The disk space for copies of fetched files, which later runs can use. 0 keeps none [default: a tenth of the disk, up to 200GiB]
    #[arg(long, env = "HIGHWATER_CACHE_SIZE", value_name = "SIZE")]
    cache_size: Option<Bytes>,
}

fn node_name(text: &str) -> Result<NodeName, String> {
    check_name(text).map(|()| text.into()).map_err(|error| error.to_string())
}

/// A resource's name, its count, and the ids of its devices if it has any.
type Resource = (String, u64, Vec<String>);

fn ids_in(list: &str) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    list.split(',').map(str::trim).filter(|id| !id.is_empty() && seen.insert(*id)).map(String::from).collect()
}

fn resource(text: &str) -> Result<Resource, String> {
    let (name, what) = assignment(text)?;
    check_name(&name).map_err(|error| error.to_string())?;
    // A count of zero would be useless, so a lone 0 is read as the id of one device.
    match (what.trim().parse().ok().filter(|count| *count > 0), ids_in(&what)) {
        (Some(count @ ..=MAX_GPUS), _) if name == "gpu" => {
            Ok((name, count, (0..count).map(|id| id.to_string()).collect()))
        }
        (Some(count), _) => Ok((name, count, Vec::new())),
        (None, ids) if ids.is_empty() => Err("give a count, or a list of ids".into()),
        (None, ids) => Ok((name, ids.len() as u64, ids)),
    }
}

pub fn host_name() -> String {
    nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into_owned())
}

impl NodeArgs {
    /// Takes the node's GPUs from a list of visible ones, unless a flag has named some. As in CUDA, the list ends at
    /// the first negative id.
    pub fn default_gpus(&mut self, visible: &str) {
        let ids: Vec<String> = ids_in(visible).into_iter().take_while(|id| !id.starts_with('-')).collect();
        if !ids.is_empty() && self.resource.iter().all(|(name, ..)| name != "gpu") {
            self.resource.push(("gpu".into(), ids.len() as u64, ids));
        }
    }

    /// Makes the node a part of a task, with that task's node name, memory and cpus. The task's own cgroup stays
    /// whole, so the caps inside it are held by the watchdog.
    pub fn keep_within_task(&mut self, name: Option<&str>, memory: Option<Bytes>, cpus: Option<Cpus>) {
        self.name = name.and_then(|name| node_name(name).ok()).or(self.name.take());
        (self.memory, self.cpus) = (memory.or(self.memory), cpus.or(self.cpus));
        // The machine's devices may be in use by other tasks.
        self.resource.retain(|(.., ids)| ids.is_empty());
        self.enforcement = EnforcementChoice::Watchdog;
    }

    pub fn config(self, state_dir: PathBuf) -> Result<highwater_agent::Config, Failure> {
        let program = std::env::current_exe().map_err(Failure::internal)?;
        Ok(highwater_agent::Config {
            name: self.name.map_or_else(|| node_name(&host_name()).map_err(Failure::BadInput), Ok)?,
            state_dir,
            memory: self.memory,
            cpus: self.cpus,
            resources: self.resource.iter().map(|(name, count, _)| (name.clone(), *count)).collect(),
            devices: self
                .resource
                .into_iter()
                .filter(|(.., ids)| !ids.is_empty())
                .map(|(name, _, ids)| (name, ids))
                .collect(),
            enforcement: self.enforcement,
            task_user: None,
            keep_logs: self.keep_logs,
            cache_size: self.cache_size,
            listen: None,
            peering: highwater_agent::Peering::default(),
            launcher_command: vec![program.into(), OsString::from(LAUNCHER)],
            attach: false,
            outlive_logout: false,
            is_in_task: false,
            allocation: None,
        })
    }
}

/// Logs to stderr, at the level in `HIGHWATER_LOG`.
pub fn start_logging() {
    let level = std::env::var("HIGHWATER_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(tracing::Level::INFO);
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(std::io::stderr)
        .init();
    if std::io::stderr().is_terminal() {
        tracing::info!("press Ctrl-C to stop");
    }
}

/// Signals that are caught from the moment this value is made.
pub struct Signals(Vec<(i32, Signal)>);

impl Signals {
    pub fn catch(numbers: &[i32]) -> Result<Self, Failure> {
        let caught = numbers.iter().map(|number| Ok((*number, signal(SignalKind::from_raw(*number))?)));
        caught.collect::<std::io::Result<_>>().map(Self).map_err(Failure::internal)
    }

    /// Catches SIGINT and SIGTERM.
    pub fn stop() -> Result<Self, Failure> {
        Self::catch(&[libc::SIGINT, libc::SIGTERM])
    }

    pub async fn next(&mut self) -> i32 {
        std::future::poll_fn(|context| {
            for (number, signal) in &mut self.0 {
                if signal.poll_recv(context).is_ready() {
                    return Poll::Ready(*number);
                }
            }
            Poll::Pending
        })
        .await
    }
}
