//! `highwater tune` searches a task's settings with real runs, for the best trade-offs of time and memory.

mod search;
mod tuned_task;

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use highwater_common::api::{DEFAULT_CONFIDENCE, Submission, Tuning, Work};
use highwater_common::units::duration;
use highwater_common::wording::counted;

use self::search::Search;
use self::tuned_task::TunedTask;
use crate::args::{self, BoundArgs, ClientArgs, FileArgs, QueueArgs, RunArgs, Target};
use crate::client::Client;
use crate::failure::Failure;
use crate::print::tune::{Ending, Findings};
use crate::print::{harmless, note};

/// The default budget is a third of the settings, kept within these limits.
const MIN_RUNS: usize = 8;
const MAX_RUNS: usize = 100;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArgs,
    /// A task that has `tune`. A foreach is tuned on its first item
    task: String,
    /// How many settings to run [default: a third of them, from 8 to 100; with --time, no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Stop after this long, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    time: Option<Duration>,
    /// For the search's random choices
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    bounds: BoundArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { file, task, runs, time, seed, bounds, client: options } = arguments;
    let run = RunArgs { file, bounds, policy: None, queueing: QueueArgs::default() };
    let file = run.file.read()?;
    let (request, expanded) = super::plan::request(&run, &file, DEFAULT_CONFIDENCE)?;
    let tuned = TunedTask::of(expanded, &task, &file.directory).map_err(Failure::BadInput)?;
    // A missing input is an error only locally, since a cluster's nodes may have files that this machine lacks.
    if let (Some(cause), Target::Local { .. }) = (&tuned.input_error, &options.target) {
        return Err(Failure::BadInput(format!("{} cannot be tuned: {cause}", tuned.name)));
    }
    let (count, name) = (tuned.grid().count(), harmless(&tuned.name));
    let client = Client::connect_to_start(&options.target, false, &file.workflow).await?;
    let mut search = Search::new(client, tuned, seed, time)?;
    let known = search.seed_from_history().await?;

    let by_default = if time.is_some() { count } else { (count / 3).clamp(MIN_RUNS, MAX_RUNS) };
    let runs = runs.map_or(by_default, |runs| runs as usize).min(count - known);
    let settings = counted(count, "setting");
    note(format_args!("Tuning {name}: {settings}, {known} known from history, up to {runs} to run"));
    let caller = args::caller();
    let submission = |values| {
        let (workflow, listings) = (file.source.clone(), request.listings.clone());
        let work = Work::Tuning(Tuning { workflow, listings, task: task.clone(), settings: vec![values] });
        Submission { work, caller: Some(caller.clone()), ..run.submission(&file) }
    };
    let ending = search.run_settings(runs, submission).await?;
    let choice = search.choice(&request).await;
    let findings = search.into_findings(ending, choice);
    options.show(&findings, Findings::print);
    let has_failed = findings.front.is_empty() || ending == Ending::Cancelled;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
