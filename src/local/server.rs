//! The local server: a coordinator and an agent in one process, which exits when it has nothing to do.

use std::fs::File;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;
use highwater_agent::{Agent, Link, LinkError, PeerListen, Peering};
use highwater_common::link::{LOCAL_DATA_SOCKET, LogChunk, Orders, Report};
use highwater_common::units::duration;
use highwater_coordinator::{
    ADMIN_TOKEN_FILE, AGENT_TOKEN_FILE, Config, Coordinator, DEFAULT_KEEP_RUNS, Handle, StartError,
};
use tokio::sync::{oneshot, watch};

use super::announcement::{Announcement, ServerInfo};
use super::enclosing_task::EnclosingTask;
use crate::daemon::{self, NodeArgs, Signals};
use crate::failure::Failure;
use crate::remote::{Remote, Trust};

const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the previous server to release the store as it exits.
const STORE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Arguments {
    #[arg(long)]
    state_dir: PathBuf,
    #[arg(long)]
    outlive_logout: bool,
    /// Serve one command inside a task, until that closes this process's stdin
    #[arg(long)]
    in_task: bool,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    store: StoreArgs,
}

/// What a cluster's coordinator takes as well.
#[derive(Args)]
pub struct StoreArgs {
    /// How long a run is kept after its end, or `forever`. What was learned from it stays
    #[arg(long, env = "HIGHWATER_KEEP_RUNS", value_name = "DURATION", value_parser = crate::args::retention, default_value = duration::human(DEFAULT_KEEP_RUNS))]
    pub keep_runs: Duration,
}

/// A link that hands the agent's messages to the coordinator in memory.
struct DirectLink {
    coordinator: Handle,
    joined: watch::Sender<bool>,
}

impl Link for DirectLink {
    async fn exchange(&self, report: Report) -> Result<Orders, LinkError> {
        let orders = self
            .coordinator
            .exchange(report)
            .await
            .map_err(|error| LinkError::Unreachable(error.to_string()))?;
        self.joined.send_if_modified(|joined| !std::mem::replace(joined, true));
        Ok(orders)
    }

    async fn send_log(&self, chunk: LogChunk) -> Result<(), LinkError> {
        self.coordinator.send_log(chunk);
        Ok(())
    }
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    // A long-lived server must not keep its caller's files open. The reader of a pipe, for one, would wait for it to
    // exit.
    drop(crate::descriptors::inherited_descriptors());
    daemon::start_logging();
    let outcome = serve(arguments).await;
    if let Err(failure) = &outcome {
        // The client that started this server reads the cause from its stdout.
        crate::print::line(failure);
    }
    outcome
}

async fn serve(
    Arguments { state_dir, outlive_logout, in_task, mut node, store }: Arguments,
) -> Result<ExitCode, Failure> {
    let mut signals = Signals::stop()?;
    std::env::set_current_dir("/").map_err(Failure::internal)?;
    daemon::allocation::keep_within_job(&mut node).map_err(Failure::BadInput)?;
    if let Some(task) = EnclosingTask::find().filter(|_| in_task) {
        node.keep_within_task(task.node.as_deref(), task.memory, task.cpus);
    }
    node.default_gpus(&highwater_agent::gpus::visible().unwrap_or_default());
    let mut agent_config = highwater_agent::Config {
        attach: true,
        outlive_logout,
        is_in_task: in_task,
        ..node.config(state_dir.join("agent"))?
    };
    let coordinator = start_coordinator(&state_dir, store.keep_runs).await?;
    agent_config.peering = peering(&state_dir, &coordinator);
    let (handle, info) = (coordinator.handle(), ServerInfo::of(&coordinator, true));
    if in_task {
        // Such runs were part of an earlier task, which was killed.
        handle.cancel_all().await;
    }
    let (joined, mut has_joined) = watch::channel(false);
    let (stop_agent, agent_stopped) = oneshot::channel();
    let link = DirectLink { coordinator: handle.clone(), joined };
    let agent = Agent::start(agent_config, link).await.map_err(Failure::internal)?;
    highwater_agent::allow_many_files();
    let mut agent = tokio::spawn(agent.run(async { _ = agent_stopped.await }));

    let mut outcome = Ok(ExitCode::SUCCESS);
    let mut task_signals = in_task.then(Signals::stop).transpose()?;
    let serve_until_idle = async {
        let announcement = match has_joined.wait_for(|joined| *joined).await {
            Ok(_) => Announcement::publish(&state_dir, &info)?,
            Err(_) => return std::future::pending().await,
        };
        // Closing stdout tells the client that started this server that it is ready.
        nix::unistd::dup2_stdout(File::create("/dev/null").map_err(Failure::internal)?)
            .map_err(Failure::internal)?;
        if let Some(signals) = &mut task_signals {
            serve_command_in_task(&handle, signals).await;
            return Ok(ExitCode::SUCCESS);
        }
        let vanished = async {
            while !announcement.has_vanished() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = handle.close_when_idle_for(IDLE_TIMEOUT) => {}
            () = vanished => {}
        }
        Ok(ExitCode::SUCCESS)
    };
    let until_done = async {
        let ended_early = tokio::select! {
            served = serve_until_idle => { outcome = served; None }
            _ = signals.next(), if !in_task => None,
            ended = &mut agent => Some(ended),
        };
        _ = stop_agent.send(());
        let ended = match ended_early {
            Some(ended) => ended,
            None => agent.await,
        };
        match ended {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => outcome = Err(Failure::internal(error)),
            Err(error) => outcome = Err(Failure::internal(error)),
        }
    };
    coordinator.serve(until_done).await;
    outcome
}

/// The node opens no port. The command line reaches its datasets through a socket in the state directory.
fn peering(state_dir: &std::path::Path, coordinator: &Coordinator) -> Peering {
    let (url, socket) = (format!("http://{}", coordinator.address()), state_dir.join(LOCAL_DATA_SOCKET));
    let remote = Remote::new(&url, &state_dir.join(AGENT_TOKEN_FILE), &Trust::default());
    Peering {
        listen: PeerListen::Socket(socket.clone()),
        advertise: None,
        dialer: highwater_peers::Dialer::default().with_local_socket(socket),
        uplink: remote.ok().map(|remote| remote.uplink()),
    }
}

/// Returns when the command that started the server has gone, and its runs have ended. When the enclosing task is
/// stopped, all its processes get a signal. The server then stays, to tell the command how its run ended.
async fn serve_command_in_task(handle: &Handle, signals: &mut Signals) {
    let mut command_gone =
        tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
    tokio::select! {
        _ = &mut command_gone => handle.cancel_all().await,
        _ = signals.next() => {
            handle.cancel_all().await;
            _ = command_gone.await;
        }
    }
    handle.close_when_idle_for(Duration::ZERO).await;
}

async fn start_coordinator(state_dir: &std::path::Path, keep_runs: Duration) -> Result<Coordinator, Failure> {
    let began = Instant::now();
    loop {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        let new_admin_token = !state_dir.join(ADMIN_TOKEN_FILE).exists();
        // With a default environment, a run from the web page or the API keeps that environment for a retry.
        let default_caller = Some(highwater_agent::own_surroundings());
        let config = Config {
            local: true,
            new_admin_token,
            default_caller,
            keep_runs,
            ..Config::new(state_dir.into(), listen)
        };
        match Coordinator::start(config).await {
            Err(StartError::InUse(_)) if began.elapsed() < STORE_TIMEOUT => {
                tokio::time::sleep(Duration::from_millis(5)).await
            }
            started => return started.map_err(Failure::internal),
        }
    }
}
