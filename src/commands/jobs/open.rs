//! `highwater jobs open` starts a run that takes jobs.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use highwater_common::api::{Open, Submission, Work};
use highwater_common::units::duration;
use highwater_common::workflow::Workflow;

use super::hold::Holder;
use crate::args::{self, BoundArgs, ClientArgs, QueueArgs};
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::print;

const HELD_LEASE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Arguments {
    /// The pipeline's name. Memory is learned for each of its rules
    pipeline: String,
    /// Where the jobs run
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    #[command(flatten)]
    bounds: BoundArgs,
    #[command(flatten)]
    queueing: QueueArgs,
    /// Cancel the run when no client has asked about its jobs for so long [default: never, or 60s with --hold]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    lease: Option<Duration>,
    /// Close the run once it has had no unfinished job for so long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    idle: Option<Duration>,
    /// Print the run's address as JSON, and stay. When stdin closes, cancel the run unless it has been closed
    #[arg(long)]
    hold: bool,
}

pub async fn execute(arguments: Arguments, options: &ClientArgs) -> Result<ExitCode, Failure> {
    let Arguments { pipeline, workdir, bounds, queueing, lease, idle, hold } = arguments;
    let workdir = std::path::absolute(workdir).map_err(Failure::bad_input)?;
    if workdir.to_str().is_none() {
        return Err(Failure::BadInput(format!(
            "the name of the folder {} is not UTF-8. Rename it",
            workdir.display()
        )));
    }
    let mut client = Client::connect_to_start(&options.target, !hold, &Workflow::default()).await?;
    if client.is_local() && !workdir.is_dir() {
        return Err(Failure::BadInput(format!("there is no folder {}. Make it first", workdir.display())));
    }
    let lease = lease.or(hold.then_some(HELD_LEASE));
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let submission = Submission {
        workdir: Some(workdir),
        bounds: bounds.bounds(),
        queueing: queueing.queueing(),
        caller: Some(args::caller()),
        ..Submission::of(Work::Open(Open { name: pipeline, lease_s: seconds(lease), idle_s: seconds(idle) }))
    };
    let run = client.submit(&submission).await?.id;
    if let Some(lease) = lease.filter(|_| hold) {
        // A signal to the engine's process group must leave this process to clean up. The call fails for a command that
        // a shell has started as a group of its own, which Ctrl-C then reaches as usual.
        _ = nix::unistd::setsid();
        let signals = Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP])?;
        return Holder::new(client, run, lease).hold(signals).await;
    }
    if options.json {
        print::line(serde_json::to_string(&client.address(Some(run))).map_err(Failure::bad_input)?);
    } else {
        print::line(run);
    }
    Ok(ExitCode::SUCCESS)
}
