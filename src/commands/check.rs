//! `highwater check`.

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

/// A task as it was understood.
#[derive(Serialize)]
struct Checked<'a> {
    /// With the tasks that make its inputs.
    after: Vec<&'a str>,
    /// Null where it is learned.
    memory_bytes: Option<Bytes>,
}

pub fn execute(Arguments { file, client: options }: &Arguments) -> Result<ExitCode, Failure> {
    let read = file.read()?;
    let (workflow, has_groups) =
        (&read.workflow, read.workflow.tasks.iter().any(|task| task.patterns.is_some()));
    // Sheets and globs are checked too, as far as they are there.
    let unfolded = has_groups.then(|| read.unfold()).transpose()?.map(|(unfolded, _)| unfolded);
    let items = unfolded.map(|all| all.task_ids().filter(|id| !all.task(*id).is_joining()).count());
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
