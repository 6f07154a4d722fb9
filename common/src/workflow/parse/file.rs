//! Reads a workflow file, from its top-level keys down.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::columns::{ColumnCheck, Sheets};
use super::document::{Entry, Value};
use super::error::{Fault, Faults, WorkflowError};
use super::linker::Linker;
use super::origins;
use super::params::{Params, Scope, Takes};
use super::settings::{DependencyKeys, Owner, SettingsReader, TASK_KEYS};
use super::tasks::{TASK, TasksReader};
use super::used_files::{File, UsedFiles};
use super::yaml;
use crate::workflow::limits::MAX_TASKS;
use crate::workflow::model::{Command, PRIORITIES, Settings, Workflow};
use crate::workflow::names::{check_label, into_label};
use crate::workflow::paths::RunDirectory;

pub const KEYS: [&str; 10] =
    ["name", "policy", "priority", "overlap", "resume", "params", "timeout", "on_end", "defaults", "tasks"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowText {
    /// The workflow, in YAML or JSON.
    pub text: String,
    /// The file's name, for messages and for the default `name`.
    pub file: Option<String>,
    /// Values for `params`.
    #[serde(default)]
    pub set: BTreeMap<String, String>,
    /// The text of each file that the workflow `use`s, by its path from the workflow's folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
}

/// Reads and checks a workflow. The files that it uses must be in `source.files`.
///
/// `directory` is the absolute run directory, if known. It serves only to match the absolute and the
/// relative spelling of a path.
pub fn read(source: &WorkflowText, directory: Option<&Path>) -> Result<Workflow, WorkflowError> {
    read_with(source, directory, &mut |path| sent_file(source, path))
}

fn sent_file(source: &WorkflowText, path: &str) -> Result<String, String> {
    let missing = "it did not come with the workflow. Use the command line, or send it in `files` to /api/v1/submissions";
    source.files.get(path).cloned().ok_or_else(|| missing.into())
}

/// Reads a workflow that [`read`] accepts once more, and refuses the columns that it names and its sheets lack.
pub fn check_columns(source: &WorkflowText, directory: &Path, sheets: &Sheets) -> Result<(), WorkflowError> {
    let (name, load) = (source.file.as_deref(), &mut |path: &str| sent_file(source, path));
    let mut used_files = UsedFiles::new(Path::new(name.unwrap_or_default()), load, read_file);
    used_files.sheets = Some(sheets);
    read_file(
        File { name, text: &source.text, set: &source.set, directory: Some(directory) },
        &mut used_files,
    )
    .map(drop)
}

/// Like [`read`], but `load` supplies the text of each used file, by its path from the workflow's folder.
pub fn read_with(
    source: &WorkflowText,
    directory: Option<&Path>,
    load: &mut dyn FnMut(&str) -> Result<String, String>,
) -> Result<Workflow, WorkflowError> {
    if let Some((name, _)) = source.set.iter().find(|(_, value)| value.contains('\0')) {
        return Err(WorkflowError::plain(format!("the value set for `{name}` holds a NUL byte. Remove it")));
    }
    let name = source.file.as_deref();
    let mut used_files = UsedFiles::new(Path::new(name.unwrap_or_default()), load, read_file);
    let mut workflow =
        read_file(File { name, text: &source.text, set: &source.set, directory }, &mut used_files)?;
    workflow.switch_off(0..workflow.tasks.len());
    if workflow.all_settings().flat_map(Settings::wires).any(|wire| wire.origin().is_some()) {
        workflow.directory = directory.map(|path| path.to_string_lossy().into());
        workflow.wire(None);
        // Only members count, and a workflow that is loaded from the store starts from nothing too.
        workflow.member_bytes = 0;
    }
    Ok(workflow)
}

fn read_file(file: File, used_files: &mut UsedFiles) -> Result<Workflow, WorkflowError> {
    Faults::gather(file.name.unwrap_or("workflow"), file.text, |text, faults| {
        let document = yaml::parse(text)?;
        read_workflow(document.root(), file, used_files, faults)
    })
}

pub fn parse_priority(text: &str) -> Result<i8, String> {
    let priority = text.trim().parse().ok().filter(|priority| PRIORITIES.contains(priority));
    priority.ok_or_else(|| format!("`{text}` is not a priority. Write a whole number from -10 to 10"))
}

fn read_workflow(
    root: Value<'_>,
    file: File,
    used_files: &mut UsedFiles,
    faults: &mut Faults,
) -> Result<Workflow, Fault> {
    let mut workflow = Workflow::default();
    let sections = read_sections(root, &mut workflow, faults)?;
    let has_no_faults = faults.count() == 0;
    match file.name.and_then(|file| Path::new(file).file_stem()) {
        _ if !workflow.name.is_empty() => {}
        Some(stem) => workflow.name = into_label(&stem.to_string_lossy()),
        None if has_no_faults => {
            faults.push(Fault::of_file("the workflow has no name. Add `name: NAME` at the top"))
        }
        None => {}
    }
    if sections.tasks.is_empty() && has_no_faults {
        return Err(
            root.fault("the workflow has no tasks. Add one, such as tasks: { hello: { run: echo hi } }")
        );
    }

    let params = Params::read(&sections.params, file.set, used_files.growth.clone(), faults);
    let scope = Scope { params: &params, names: &[], depth: used_files.depth(), takes: Takes::OneKnownPath };
    let (mut defaults, known_faults) = (DependencyKeys::default(), faults.count());
    if let Some(body) = sections.defaults {
        let reader = SettingsReader { scope, defaults: &Settings::default(), siblings: None };
        let entries = faults.keep(body.entries(TASK).map_err(|fault| fault.within(Owner::Defaults)));
        (workflow.defaults, defaults, _) = reader.read(Owner::Defaults, &entries.unwrap_or_default(), faults);
    }
    // Faulty defaults may have been meant to give the command.
    let needs_run = !workflow.defaults.run.as_ref().is_some_and(Command::is_complete)
        && has_no_faults
        && faults.count() == known_faults;
    let reader = SettingsReader { scope, defaults: &workflow.defaults, siblings: None };
    let written;
    (workflow.tasks, written) =
        TasksReader::new(&sections.tasks, &reader, used_files).read(needs_run, faults);
    if let Some(value) = sections.on_end {
        workflow.on_end =
            SettingsReader { scope, defaults: &Settings::default(), siblings: None }.on_end(value, faults);
    }
    (workflow.params, workflow.named_params) = (params.values, params.named.into_inner());

    for (id, task) in workflow.task_ids().zip(&written) {
        faults.keep(workflow.task(id).check_arrays().map_err(|cause| task.key.fault(cause)));
        // After another fault, the names of the task's paths may be missing.
        if faults.count() == 0 {
            let named = workflow.task(id).check_path_variables();
            faults.keep(named.map_err(|(variable, cause)| task.key.fault_at(&[variable], cause)));
        }
    }

    if faults.count() == 0 {
        origins::link(&mut workflow, &written, file.directory.is_some() || used_files.depth() > 0, faults);
    }
    if let Some(sheets) = used_files.sheets {
        ColumnCheck { sheets, prefix: &used_files.prefix, depth: used_files.depth() }
            .run(&workflow, &written, faults);
    }

    let linker = Linker {
        workflow: &workflow,
        written: &written,
        defaults,
        directory: RunDirectory::new(file.directory),
    };
    linker.check_logs(faults);
    let (parents, wait_for_all) = linker.link(faults)?;
    for (id, leader) in wait_for_all {
        let patterns = workflow.tasks[id.index()].patterns.as_mut().map(std::sync::Arc::make_mut);
        let Some(foreach) = patterns.and_then(|patterns| patterns.foreach.as_mut()) else { continue };
        for link in foreach.each.iter_mut().chain(&mut foreach.gathers) {
            link.waits_for_all |= id.0.checked_add_signed(link.offset) == Some(leader.0);
        }
    }
    for (task, parents) in workflow.tasks.iter_mut().zip(parents) {
        task.parents = parents;
    }
    Ok(workflow)
}

/// The sections of the file. They are read in this order, whatever their order in the file.
#[derive(Default)]
struct Sections<'a> {
    params: Vec<Entry<'a>>,
    defaults: Option<Value<'a>>,
    tasks: Vec<Entry<'a>>,
    on_end: Option<Value<'a>>,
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
            "resume" => workflow.resume = faults.keep(value.flag().map_err(within)) == Some(true),
            "timeout" => workflow.timeout = faults.keep(value.timeout().map_err(within)),
            "params" => {
                sections.params = value.entries("a map of values, such as { size: 10 }").map_err(within)?
            }
            "on_end" => sections.on_end = Some(value),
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
