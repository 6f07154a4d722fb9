//! `highwater completions`.

use std::process::ExitCode;

use clap::{Args, CommandFactory};

#[derive(Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn execute(arguments: &Arguments) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut super::Cli::command(), "highwater", &mut script);
    crate::print::bytes(&script);
    ExitCode::SUCCESS
}
