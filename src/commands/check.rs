//! `highwater check` validates a workflow file without a coordinator.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use highwater_common::units::Bytes;
use highwater_common::wording::counted;
use highwater_common::workflow::remote::is_remote;
use highwater_common::workflow::{self, Axis, Memory, Sheets, Source, Task, TaskView};
use serde::Serialize;

use crate::args::{ClientArgs, FileArgs, WorkflowFile};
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

/// Returns the columns of a sheet, if it can be read at all.
fn columns_of(group: TaskView, directory: &Path, source: &Source) -> Option<Vec<String>> {
    let Source::Sheet { path, key, .. } = source else { return None };
    // The columns that the workflow names help to find the header, but the sheet may lack some of them.
    let with_key = |key| Source::Sheet {
        path: path.clone(),
        key,
        columns: Vec::new(),
        more_keys: Vec::new(),
        is_grouped: true,
    };
    let attempts = [source.clone(), with_key(key.clone()), with_key(None)];
    attempts
        .iter()
        .find_map(|source| highwater_agent::list_for(group, directory, source).ok())
        .map(|listing| listing.columns)
}

fn may_read_sheets(tasks: &[Task]) -> bool {
    tasks.iter().filter_map(|task| task.patterns.as_deref()).any(|patterns| {
        let mut axes = patterns.foreach.iter().flat_map(|foreach| &foreach.axes);
        axes.any(|(_, axis)| matches!(axis, Axis::Read(Source::Sheet { .. })))
            || patterns.used.as_deref().is_some_and(may_read_sheets)
    })
}

/// Reads the columns of the sheets that exist already, and that no task of the workflow is about to replace.
fn sheets(file: &WorkflowFile) -> Sheets {
    let variables = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect();
    let mut sheets = Sheets { variables, ..Sheets::default() };
    if !may_read_sheets(&file.workflow.tasks) {
        return sheets;
    }
    // A fault that stops the expansion is reported when the groups are expanded with their real items.
    _ = file.workflow.clone().expand_all(|group, sources| {
        let is_replaced = |path: &str| {
            let place = |task: TaskView, path: &str| {
                workflow::resolve(if is_remote(path) { "" } else { task.workdir() }, path)
            };
            let sheet = place(group, path);
            group
                .whole_parents()
                .any(|parent| parent.outputs().iter().any(|output| sheet.starts_with(place(parent, output))))
        };
        let axes = group.axes().filter(|(_, _, axis)| matches!(axis, Axis::Read(_)));
        for ((_, axis, _), source) in axes.zip(sources) {
            if matches!(source, Source::Sheet { path, .. } if !is_replaced(path))
                && let Some(columns) = columns_of(group, &file.directory, source)
            {
                sheets.columns.insert((group.stem(), axis.into()), columns);
            }
        }
        None
    });
    sheets
}

pub fn execute(Arguments { file, client: options }: &Arguments) -> Result<ExitCode, Failure> {
    let read = file.read()?;
    let workflow = &read.workflow;
    let mut items = None;
    if workflow.tasks.iter().any(|task| task.patterns.is_some()) {
        workflow::check_columns(&read.source, &read.directory, &sheets(&read)).map_err(Failure::bad_input)?;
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
