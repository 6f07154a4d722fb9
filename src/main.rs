//! The `highwater` command: clients, the two daemons, and the local server that joins them on one machine.

mod args;
mod client;
mod command_name;
mod commands;
mod daemon;
mod descriptors;
mod failure;
mod follow;
mod local;
mod print;
mod remote;
mod settings;
mod shims;
mod targets;
mod text_file;
mod transfer_records;
mod webhook;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use crate::commands::Cli;
use crate::failure::Failure;

/// With glibc's allocator, a busy coordinator spends a quarter of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    // The wrapper and the launcher start before any parsing, so that they use little memory.
    if let [_, word, rest @ ..] = &arguments[..]
        && word == highwater_agent::WRAPPER
    {
        return highwater_agent::wrapper_main(rest);
    }
    if let [_, word, rest @ ..] = &arguments[..]
        && word == shims::RUNNER
    {
        return shims::runner_main(rest);
    }
    if let [_, word, argument] = &arguments[..]
        && word == daemon::LAUNCHER
    {
        return highwater_agent::launcher_main(argument);
    }
    if let [_, word, variable] = &arguments[..]
        && word == highwater_common::workflow::WEBHOOK_MODE
    {
        return webhook::main(variable);
    }
    if let [_, word, request] = &arguments[..]
        && word == highwater_agent::INSTALLER
    {
        return highwater_agent::installer_main(request);
    }
    if let [_, word] = &arguments[..]
        && word == highwater_common::s3::S3_MODE
    {
        highwater_coordinator::install_tls_provider();
        return highwater_s3::main(|glob| Box::new(highwater_agent::glob_matcher(glob)));
    }
    let is_exec = arguments.get(1).is_some_and(|word| word == "exec");
    let outcome = settings::apply(Cli::command())
        .and_then(|command| Cli::from_arg_matches(&command.try_get_matches_from(arguments)?)?.execute());
    outcome.unwrap_or_else(|failure: Failure| match failure.report() {
        status if is_exec && status != 0 => ExitCode::from(commands::EXEC_FAILURE),
        status => ExitCode::from(status),
    })
}
