//! The paths that a task declares, as patterns in which wildcards and items stand for any text.

use std::path::Path;

use crate::ids::TaskId;
use crate::workflow::listing::Source;
use crate::workflow::matching::{PathPattern, WILDCARD, mark_wildcards};
use crate::workflow::model::{Axis, Input, Pattern, Patterns, Settings, TASK_NAME, Workflow};
use crate::workflow::paths::RunDirectory;
use crate::workflow::placeholders::{self, has_placeholders};
use crate::workflow::remote;
use crate::workflow::view::TaskView;

fn under(workdir: Option<&str>, path: &str) -> String {
    Path::new(workdir.filter(|_| !remote::is_remote(path)).unwrap_or_default())
        .join(path)
        .to_string_lossy()
        .into()
}

/// Returns the outputs of a task and of the file that it uses, each with its `workdir` in front.
pub(crate) fn outputs_within(settings: &Settings, patterns: Option<&Patterns>) -> Vec<String> {
    let used = patterns.and_then(|it| it.used.as_deref()).unwrap_or_default();
    let inner = used.iter().flat_map(|task| outputs_within(&task.settings, task.patterns.as_deref()));
    let all = settings.outputs.iter().flatten().cloned().chain(inner);
    all.map(|path| under(settings.workdir.as_deref(), &path)).collect()
}

/// Like [`outputs_within`], for inputs and the sources of items. The wildcards of globs are marked.
pub(super) fn inputs_within(settings: &Settings, patterns: Option<&Patterns>) -> Vec<String> {
    let used = patterns.and_then(|it| it.used.as_deref()).unwrap_or_default();
    let inner = used.iter().flat_map(|task| inputs_within(&task.settings, task.patterns.as_deref()));
    let sources = patterns.iter().flat_map(|it| &it.foreach).flat_map(|it| &it.axes).filter_map(
        |(_, axis)| match axis {
            Axis::Read(Source::Glob(glob)) => Some(mark_wildcards(glob)),
            Axis::Read(Source::Lines(path) | Source::Sheet { path, .. }) => Some(path.clone()),
            _ => None,
        },
    );
    let own = settings.inputs.iter().flatten().map(|input| match input {
        Input::Path(path) => path.clone(),
        Input::Glob { glob } => mark_wildcards(glob),
    });
    own.chain(sources).chain(inner).map(|path| under(settings.workdir.as_deref(), &path)).collect()
}

/// What is known about a declared path besides its pattern.
pub(super) struct Declared {
    pub task: TaskId,
    /// The path as it is written, with the task's `workdir` in front.
    pub path: String,
    pub has_items: bool,
    /// The path is the task's own and has no wildcard or item, so it is matched by its spelling elsewhere.
    pub is_exact: bool,
}

/// Returns true for a path such as `{{ s.bam }}`, which has no fixed text and so could be anything.
pub(super) fn is_all_item(path: &str) -> bool {
    has_placeholders(path) && placeholders::fill(path, |_, _| Some("")).chars().all(|c| c == '/')
}

/// Lists a task, the group that it follows through `each`, and so on.
fn with_leaders(task: TaskView) -> impl Iterator<Item = TaskView> {
    std::iter::successors(Some(task), |task| Some(task.workflow.task(task.leader()?)))
}

/// Whether a group, or one that it follows, reads its items from this file. Its members then cannot be what makes it.
pub(super) fn has_items_from(group: TaskView, file: &str) -> bool {
    with_leaders(group).any(|task| {
        task.sources().iter().any(|source| match source {
            Source::Lines(path) | Source::Sheet { path, .. } => under(Some(task.workdir()), path) == file,
            Source::Glob(_) => false,
        })
    })
}

/// If the axis `name` of a task or of a group that it follows is a glob, returns the glob with its wildcards marked.
fn glob_of_axis(task: TaskView, name: &str) -> Option<String> {
    let mut axes = with_leaders(task).flat_map(|task| match task.pattern() {
        Some(Pattern::Foreach(foreach)) => &foreach.axes[..],
        _ => &[],
    });
    axes.find_map(|(own, axis)| match axis {
        Axis::Read(Source::Glob(glob)) if own == name && !has_placeholders(glob) => {
            Some(mark_wildcards(glob))
        }
        _ => None,
    })
}

/// Returns `None` for a path that could be anything. `is_own` is false for the paths of a used file and for sources.
pub(super) fn declare(
    task: TaskView,
    path: &str,
    directory: &RunDirectory,
    is_own: bool,
) -> Option<(PathPattern, Declared)> {
    let with_globs = placeholders::fill(path, |_, name| glob_of_axis(task, name));
    if is_all_item(&with_globs) {
        return None;
    }
    let marked = placeholders::fill(remote::without_workdir(&with_globs), |_, _| Some(WILDCARD.to_string()));
    let declared = Declared {
        task: task.id(),
        path: path.into(),
        has_items: has_placeholders(path),
        is_exact: is_own && !marked.contains(WILDCARD),
    };
    Some((PathPattern::of_path(directory.as_str(), &marked), declared))
}

/// Returns the paths of all the tasks. `within` is [`inputs_within`] or [`outputs_within`].
pub(super) fn declared_paths<'a>(
    workflow: &'a Workflow,
    directory: &'a RunDirectory,
    within: fn(&Settings, Option<&Patterns>) -> Vec<String>,
) -> impl Iterator<Item = (PathPattern, Declared)> + 'a {
    workflow.task_ids().map(|id| workflow.task(id)).flat_map(move |task| {
        let (inputs, outputs) = (Some(task.inputs().into()), Some(task.outputs().into()));
        let own = Settings { workdir: Some(task.workdir().into()), inputs, outputs, ..Settings::default() };
        // `within` lists the task's own paths first.
        let own_count = within(&own, None).len();
        let all = within(&own, task.task.patterns.as_deref()).into_iter().enumerate();
        all.filter_map(move |(index, path)| declare(task, &path, directory, index < own_count))
    })
}

/// Returns the logs of all the tasks. None counts as exact, since logs are not matched by their spelling elsewhere.
pub(super) fn declared_logs<'a>(
    workflow: &'a Workflow,
    directory: &'a RunDirectory,
) -> impl Iterator<Item = (PathPattern, Declared)> + 'a {
    workflow.task_ids().filter_map(move |id| declared_log(workflow.task(id), directory))
}

pub(super) fn declared_log(task: TaskView, directory: &RunDirectory) -> Option<(PathPattern, Declared)> {
    // The names of a group's members start with its own.
    let own_name =
        if task.pattern().is_some() { format!("{}{WILDCARD}", task.name()) } else { task.name().into() };
    let log = placeholders::fill(task.written_log()?, |_, name| (name == TASK_NAME).then_some(&own_name));
    declare(task, &under(Some(task.workdir()), &log), directory, false)
}
