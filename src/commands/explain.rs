//! `highwater explain` says why a task waits or is paused, when it should start, and where its memory figure came from.

use std::process::ExitCode;
use std::time::SystemTime;

use clap::Args;
use highwater_common::api::{Basis, Holder, PauseExplanation, TaskExplanation, TaskState};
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
    if let Some(pause) = &task.pause {
        print_pause(pause);
    }
    if let Some(transfer) = &task.transfer {
        let pace = match transfer.bandwidth_bytes_per_s {
            Some(bandwidth) => format!("at a measured {bandwidth} a second"),
            None => "though no bandwidth has been measured yet".into(),
        };
        line(format_args!("Transfer:  {} in about {}, {pace}", transfer.bytes, seconds(transfer.duration_s)));
    }
    if let Some(time) = task.expected_duration_s {
        line(format_args!("Duration:  {} expected", seconds(time)));
    }
    if let Some((memory, basis)) = task.memory_bytes.zip(task.basis) {
        let tasks = task.successes.map(|count| format!(" ({})", counted(count, "task"))).unwrap_or_default();
        line(format_args!("Memory:    {memory}, {basis}{tasks}"));
        match task.guaranteed_at_start_bytes {
            Some(first) => line(format_args!(
                "Guarantee: {first} at its start, and then what it uses, as it has a forecast.\n           \
                 {memory} is its likely peak, and it may be paused on the way there"
            )),
            None if basis != Basis::Fixed => {
                line("Guarantee: all of that from its start, as it has no forecast")
            }
            None => {}
        }
    }
    if let Some((cpus, basis)) = task.cpus.zip(task.cpus_basis) {
        line(format_args!("Cpus:      {cpus}, {basis}"));
    }
    line(format_args!("Kind:      {}", harmless(&task.kind)));
}

fn print_pause(pause: &PauseExplanation) {
    let named = |holder: &Holder| format!("{} of {}'s run {}", holder.task, holder.owner, holder.run.short());
    let PauseExplanation { used_bytes, wants_bytes, .. } = pause;
    line(format_args!(
        "Paused:    {}. It has {used_bytes}, and needs at least {wants_bytes} more to go on",
        ago(pause.since)
    ));
    for (position, holder) in pause.holders.iter().enumerate() {
        line(format_args!(
            "{:<10} {}, with {} used and {} guaranteed{}",
            if position == 0 { "Held by:" } else { "" },
            harmless(&named(holder)),
            holder.used_bytes,
            holder.reserved_bytes,
            if holder.is_paused { ", paused too" } else { "" }
        ));
    }
    let unlisted = pause.holder_count.saturating_sub(pause.holders.len() as u64);
    if unlisted > 0 {
        line(format_args!("           and {}", counted(unlisted, "smaller attempt")));
    }
    match pause.first_to_end.as_ref().and_then(|holder| Some((holder, holder.expected_end?))) {
        Some((holder, end)) => {
            line(format_args!("Next end:  {}, in about {}", harmless(&named(holder)), from_now(end)));
        }
        None => line("Next end:  not known"),
    }
    line(format_args!("Outlook:   {}", pause.outlook().join("\n           ")));
}
