//! `highwater schema`.

use std::process::ExitCode;

pub fn execute() -> ExitCode {
    crate::print::bytes(include_bytes!("../../docs/workflow.schema.json"));
    ExitCode::SUCCESS
}
