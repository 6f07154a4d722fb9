//! Builds the workflow of one task that `exec` runs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::WorkflowError;
use crate::text::OsText;
use crate::units::{Bytes, Cpus};
use crate::workflow::model::{Command, Memory, Settings, Task, Workflow};
use crate::workflow::names::{check_label, into_label, into_task};
use crate::workflow::paths::check_path;

/// A run of one task, as `exec` starts it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SingleCommand {
    /// Together with `task`, this gives the default kind, as a workflow's name does.
    pub name: String,
    pub task: String,
    pub argv: Vec<OsText>,
    pub kind: Option<String>,
    #[serde(default)]
    pub inputs: Vec<String>,
    /// A fixed size. Without it, memory is learned.
    pub memory_bytes: Option<Bytes>,
    pub cpus: Option<Cpus>,
    /// With `false`, `cpus` does not set `OMP_NUM_THREADS` and the other thread variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread_variables: Option<bool>,
    /// With `false`, the heaps of the command's JVMs are not sized.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvm: Option<bool>,
}

/// Returns a workflow that starts the command at most once, with its arguments exactly as they are.
///
/// The names of the workflow and the task are derived rather than typed, so they are corrected and never refused.
pub fn single_command(command: &SingleCommand) -> Result<Workflow, WorkflowError> {
    check(command).map_err(WorkflowError::plain)?;
    let mut settings = Settings {
        run: Some(Command::Argv(command.argv.clone())),
        inputs: (!command.inputs.is_empty())
            .then(|| command.inputs.iter().map(|path| path.as_str().into()).collect()),
        kind: command.kind.as_deref().map(Box::from),
        memory: command.memory_bytes.map(Memory::Fixed),
        cpus: command.cpus,
        rerun: Some(false),
        jvm: command.jvm,
        ..Settings::default()
    };
    if command.thread_variables == Some(false) {
        settings.extras_mut().no_thread_variables = true;
    }
    let task = Task { name: into_task(&command.task), settings, ..Task::default() };
    Ok(Workflow { name: into_label(&command.name), tasks: vec![task], ..Workflow::default() })
}

fn check(command: &SingleCommand) -> Result<(), String> {
    if command.argv.first().is_none_or(|program| program.as_bytes().is_empty()) {
        return Err("the command is empty. Name a program to run".into());
    }
    let inputs = command.inputs.iter().map(String::as_bytes);
    if command.argv.iter().map(OsText::as_bytes).chain(inputs).any(|word| word.contains(&0)) {
        return Err("an argument or an input holds a NUL byte, which no program can take. Remove it".into());
    }
    for input in &command.inputs {
        check_path(input).map_err(|cause| format!("an input: {cause}"))?;
    }
    if let Some(kind) = &command.kind {
        check_label(kind).map_err(|error| format!("the kind: {error}"))?;
    }
    if command.memory_bytes == Some(Bytes::ZERO) {
        return Err(
            "nothing can run in zero memory. Give a size like 512MiB, or none to have it learned".into()
        );
    }
    if command.cpus == Some(Cpus::ZERO) {
        return Err("nothing can run on zero cpus. Give a number like 4 or 0.5".into());
    }
    Ok(())
}
