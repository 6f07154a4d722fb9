//! `highwater completions` prints a script of completions for a shell.

use std::process::ExitCode;

use clap::Args;

#[derive(Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn execute(arguments: &Arguments, mut program: clap::Command) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut program, "highwater", &mut script);
    crate::print::bytes(&script);
    ExitCode::SUCCESS
}
