//! `highwater schema` prints the JSON Schema of the workflow file.

use std::process::ExitCode;

pub fn execute() -> ExitCode {
    crate::print::bytes(include_bytes!("../../docs/workflow.schema.json"));
    ExitCode::SUCCESS
}
