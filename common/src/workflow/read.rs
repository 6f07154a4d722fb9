//! Reading a workflow file, from its top-level keys down.

use std::path::Path;

use super::document::{Entry, Value};
use super::error::{Fault, Faults, WorkflowError};
use super::files::RunDirectory;
use super::graph::{Linker, Written};
use super::limits::MAX_TASKS;
use super::model::{PRIORITIES, Settings, Task, Workflow};
use super::names::{check_label, check_task, into_label};
use super::params::Params;
use super::settings::{Owner, SettingsReader, TASK_KEYS, Ties};
use super::yaml;
use crate::api::WorkflowText;

const KEYS: [&str; 8] = ["name", "policy", "priority", "overlap", "params", "timeout", "defaults", "tasks"];

/// Reads and checks a workflow.
///
/// `directory` is the absolute run directory, if known. It serves only to match the absolute and the
/// relative spelling of a path.
pub fn read(source: &WorkflowText, directory: Option<&Path>) -> Result<Workflow, WorkflowError> {
    Faults::gather(source.file.as_deref().unwrap_or("workflow"), &source.text, |text, faults| {
        let document = yaml::parse(text)?;
        read_workflow(document.root(), source, directory, faults)
    })
}

pub fn parse_priority(text: &str) -> Result<i8, String> {
    let priority = text.trim().parse().ok().filter(|priority| PRIORITIES.contains(priority));
    priority.ok_or_else(|| format!("`{text}` is not a priority. Write a whole number from -10 to 10"))
}

fn read_workflow(
    root: Value<'_>,
    source: &WorkflowText,
    directory: Option<&Path>,
    faults: &mut Faults,
) -> Result<Workflow, Fault> {
    let mut workflow = Workflow::default();
    let sections = read_sections(root, &mut workflow, faults)?;
    let is_sound = faults.count() == 0;
    match source.file.as_deref().and_then(|file| Path::new(file).file_stem()) {
        _ if !workflow.name.is_empty() => {}
        Some(stem) => workflow.name = into_label(&stem.to_string_lossy()),
        None if is_sound => {
            faults.push(Fault::of_file("the workflow has no name. Add `name: NAME` at the top"))
        }
        None => {}
    }
    if sections.tasks.is_empty() && is_sound {
        return Err(
            root.fault("the workflow has no tasks. Add one, such as tasks: { hello: { run: echo hi } }")
        );
    }

    let params = Params::read(&sections.params, &source.set, faults);
    let (mut defaults, known_faults) = (Ties::default(), faults.count());
    if let Some(body) = sections.defaults {
        let reader = SettingsReader { params: &params, defaults: &Settings::default() };
        (workflow.defaults, defaults) = reader.read(Owner::Defaults, body, faults);
    }
    // Faulty defaults may have been meant to give the command.
    let needs_run = workflow.defaults.run.is_none() && is_sound && faults.count() == known_faults;
    let reader = SettingsReader { params: &params, defaults: &workflow.defaults };
    let written;
    (workflow.tasks, written) = read_tasks(sections.tasks, &reader, needs_run, faults);
    workflow.params = params.values;

    let linker =
        Linker { workflow: &workflow, written: &written, defaults, directory: RunDirectory::new(directory) };
    let parents = linker.link(faults)?;
    for (task, parents) in workflow.tasks.iter_mut().zip(parents) {
        task.parents = parents;
    }
    Ok(workflow)
}

/// The parts of the file that are read in this order, wherever they stand.
#[derive(Default)]
struct Sections<'a> {
    params: Vec<Entry<'a>>,
    defaults: Option<Value<'a>>,
    tasks: Vec<Entry<'a>>,
}

fn read_sections<'a>(
    root: Value<'a>,
    workflow: &mut Workflow,
    faults: &mut Faults,
) -> Result<Sections<'a>, Fault> {
    let mut sections = Sections::default();
    for entry in root.entries("a workflow, which is a map with `tasks`")? {
        let Entry { name, key, value } = entry;
        let within = |fault: Fault| fault.within(format_args!("`{name}`"));
        match name {
            _ if faults.is_full() => break,
            _ if entry.is_extension() || (KEYS.contains(&name) && !value.is_given()) => {}
            "name" => {
                workflow.name =
                    faults.keep(value.name(check_label).map_err(within)).unwrap_or_default().into()
            }
            "policy" => {
                workflow.policy = faults.keep(value.parsed("a policy", str::parse)).unwrap_or_default()
            }
            "priority" => {
                workflow.priority =
                    faults.keep(value.parsed("a priority", parse_priority)).unwrap_or_default()
            }
            "overlap" => workflow.no_overlap = faults.keep(value.flag().map_err(within)) == Some(false),
            "timeout" => workflow.timeout = faults.keep(value.timeout().map_err(within)),
            "params" => {
                sections.params = value.entries("a map of values, such as { size: 10 }").map_err(within)?
            }
            "defaults" => sections.defaults = Some(value),
            "tasks" => {
                let wanted = "a map from names to tasks, such as { hello: { run: echo hi } }";
                sections.tasks = value.entries(wanted).map_err(within)?;
            }
            _ if TASK_KEYS.contains(&name) => faults.push(
                key.fault(format!("`{name}` is a key of a task. Move it into one, or under `defaults`")),
            ),
            _ => faults.push(entry.unknown(&KEYS)),
        }
    }
    match sections.tasks.get(MAX_TASKS) {
        Some(extra) => {
            Err(extra.key.fault(format!("the workflow has more than {MAX_TASKS} tasks. Split it up")))
        }
        None => Ok(sections),
    }
}

fn read_tasks<'a>(
    entries: Vec<Entry<'a>>,
    reader: &SettingsReader<'_>,
    needs_run: bool,
    faults: &mut Faults,
) -> (Vec<Task>, Vec<Written<'a>>) {
    let (mut tasks, mut written) = (Vec::with_capacity(entries.len()), Vec::with_capacity(entries.len()));
    for Entry { name, key, value } in entries {
        if faults.is_full() {
            break;
        }
        let known_faults = faults.count();
        faults.keep(check_task(name).map_err(|error| key.fault(error).within("`tasks`")));
        let (settings, ties) = reader.read(Owner::Task(name), value, faults);
        if needs_run && settings.run.is_none() && faults.count() == known_faults {
            faults.push(key.fault(format!("task `{name}` has no command. Give it one in `run`")));
        }
        tasks.push(Task { name: name.into(), parents: Vec::new(), settings });
        written.push(Written { key, ties });
    }
    (tasks, written)
}
