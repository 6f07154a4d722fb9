//! `highwater explain` says why a task waits, when it should start, and where its memory figure came from.

use std::process::ExitCode;
use std::time::SystemTime;

use clap::Args;
use highwater_common::api::{TaskExplanation, TaskState};
use highwater_common::wording::counted;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print::{ago, from_now, harmless, line, seconds};

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last`
    run: String,
    /// The task's name
    task: String,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { run, task, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let explanation =
        Client::connect(&options.target)?.get(&["runs", &run, "tasks", &task, "explanation"], &[]).await?;
    options.show(&explanation, print_text);
    Ok(ExitCode::SUCCESS)
}

fn print_text(task: &TaskExplanation) {
    let has_yet_to_start = matches!(task.state, TaskState::Waiting | TaskState::Queued);
    let reason = task.reason.as_deref().map(|reason| format!(": {}", harmless(reason))).unwrap_or_default();
    line(format_args!("{} ({}){reason}", task.task, task.state));
    if task.waits_for.len() > 1 {
        line(format_args!("Parents:   {}", task.waits_for.join(", ")));
    }
    match task.starts_at.zip(task.node.as_ref()) {
        Some((start, node)) if has_yet_to_start && start <= SystemTime::now().into() => {
            line(format_args!("Start:     as soon as its way is clear, on {node}"))
        }
        Some((start, node)) if has_yet_to_start => {
            line(format_args!("Start:     in about {}, on {node}", from_now(start)))
        }
        Some((start, node)) => line(format_args!("Started:   {}, on {node}", ago(start))),
        None if has_yet_to_start => line("Start:     not known yet"),
        None => {}
    }
    if let Some(time) = task.expected_duration_s {
        line(format_args!("Duration:  {} expected", seconds(time)));
    }
    if let Some((memory, basis)) = task.memory_bytes.zip(task.basis) {
        let runs = task.successes.map(|count| format!(" ({})", counted(count, "run"))).unwrap_or_default();
        line(format_args!("Memory:    {memory}, {basis}{runs}"));
    }
    if let Some((cpus, basis)) = task.cpus.zip(task.cpus_basis) {
        line(format_args!("Cpus:      {cpus}, {basis}"));
    }
    line(format_args!("Kind:      {}", harmless(&task.kind)));
}
