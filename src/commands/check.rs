//! `highwater check` validates a workflow file without a coordinator.

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::Args;
use highwater_common::units::Bytes;
use highwater_common::wording::counted;
use highwater_common::workflow::{Memory, TaskView};
use serde::Serialize;

use crate::args::{ClientArgs, FileArgs};
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    client: ClientArgs,
}

/// A task as `--json` shows it.
#[derive(Serialize)]
struct Checked<'a> {
    /// The task's parents, including the tasks that make its inputs.
    after: Vec<&'a str>,
    /// `None` if the memory is learned.
    memory_bytes: Option<Bytes>,
}

pub fn execute(Arguments { file, client: options }: &Arguments) -> Result<ExitCode, Failure> {
    let read = file.read()?;
    let workflow = &read.workflow;
    let mut items = None;
    if workflow.tasks.iter().any(|task| task.patterns.is_some()) {
        // Expanding the groups also checks the sheets and globs that exist already.
        let (expanded, _) = read.expand_all()?;
        items = Some(expanded.task_ids().filter(|id| !expanded.task(*id).is_expanded()).count());
    }
    let tasks = || workflow.task_ids().map(|id| workflow.task(id));
    if options.json {
        let checked = |task: TaskView<'_>| Checked {
            after: task.parents().iter().map(|parent| workflow.task(*parent).name()).collect(),
            memory_bytes: if let Memory::Fixed(size) = task.memory() { Some(size) } else { None },
        };
        let tasks: BTreeMap<&str, Checked> = tasks().map(|task| (task.name(), checked(task))).collect();
        print::json(&serde_json::json!({ "name": workflow.name, "policy": workflow.policy, "tasks": tasks }));
    } else {
        let edges: usize = tasks().map(|task| task.parents().len()).sum();
        let (tasks, edges) = (counted(workflow.tasks.len(), "task"), counted(edges, "edge"));
        let items = items.filter(|count| *count != workflow.tasks.len());
        let items =
            items.map(|count| format!(" With the items known now, that makes {count}.")).unwrap_or_default();
        print::line(format_args!("{} is sound: {tasks}, {edges}.{items}", file.file.display()));
    }
    Ok(ExitCode::SUCCESS)
}
