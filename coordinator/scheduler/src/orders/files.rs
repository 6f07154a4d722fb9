//! What a node is told about a task's files, so that it can record the outputs and hide leftovers.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::{Filing, Workdir};
use highwater_common::units::Time;
use highwater_common::workflow::{self, Input, Pattern, Role, Source, TaskView};

use crate::cluster::NodeIndex;
use crate::queue::RunQueue;
use crate::run::Run;

/// `node` is where the task is to run, or its files are to be looked at. Returns `None` for a task without files,
/// and for a job, whose files are its engine's to keep track of.
pub fn filing(now: Time, run: &Run, queue: &RunQueue, id: TaskId, node: NodeIndex) -> Option<Box<Filing>> {
    if run.is_for_jobs() {
        return None;
    }
    let task = run.workflow.task(id);
    let (mut gathered, sources) = (gathered_groups(run, task), task.sources());
    let is_off = |parent: &TaskView| parent.is_switched_off() && parent.has_any_output();
    gathered.extend(task.whole_parents().filter(is_off).map(|parent| parent.name().into()));
    let has_own_files = !task.inputs().is_empty() || !task.outputs().is_empty() || task.log().is_some();
    if !has_own_files && gathered.is_empty() && sources.is_empty() {
        return None;
    }
    let read = read_path_starts(task, &sources).filter_map(|start| absolute(run, id, start));
    Some(Box::new(Filing {
        project: project(run, id),
        workflow: run.workflow.name.clone(),
        task: task.name().into(),
        updated: task.updated_outputs(),
        may_fail: task.failure_is_allowed(),
        takes_leftovers: task.takes_leftovers(),
        has_temporary_files: run.has_temporary_files(),
        gathered,
        doubtful_tasks: doubtful_tasks(run, task),
        awaited: queue.recent_outputs.awaited_on(now, node, read),
    }))
}

/// Returns the run directory, which holds `.highwater/`.
pub(super) fn project(run: &Run, id: TaskId) -> Workdir {
    match (&run.record().workdir, run.workdir(id)) {
        (Some(directory), _) => Workdir::At(directory.clone()),
        (None, Workdir::Fresh(_)) => Workdir::Fresh(Default::default()),
        (None, own) => own,
    }
}

/// An input could be a leftover of a parent that has not succeeded, or of an item that a group no longer has.
pub(super) fn doubtful_tasks(run: &Run, task: TaskView) -> Vec<String> {
    if task.inputs().is_empty() {
        return Vec::new();
    }
    let failed =
        task.whole_parents().filter(|parent| run.task(parent.id()).record.state != TaskState::Succeeded);
    failed.chain(written_groups(run)).map(|task| task.name().into()).collect()
}

/// Call this for a success in a cluster of several nodes.
pub fn note_recent_outputs(now: Time, run: &Run, queue: &mut RunQueue, task: TaskId, node: NodeIndex) {
    // A dataset or an object never appears in the shared folder, so no node must wait for it there.
    let outputs = run.workflow.task(task).outputs().iter().filter(|path| !workflow::remote::is_remote(path));
    queue.recent_outputs.add(now, node, outputs.filter_map(|path| absolute(run, task, path)));
}

fn written_groups(run: &Run) -> impl Iterator<Item = TaskView<'_>> {
    run.written_groups().iter().map(|id| run.workflow.task(*id))
}

/// A task that comes after a group may read that group's outputs without declaring them, by a glob in its command.
/// An item of a group is taken to read only what it declares, since there are many items.
fn gathered_groups(run: &Run, task: TaskView) -> Vec<String> {
    let is_in_item = task.lineage().any(|member| member.role() == Some(&Role::Item));
    if !run.has_groups() || is_in_item || task.whole_parents().next().is_none() {
        return Vec::new();
    }
    let nested = task.whole_parents().filter(|parent| parent.group().is_some());
    let could_be_read = |group: &TaskView| {
        matches!(group.pattern(), Some(Pattern::Foreach(_) | Pattern::Use(_)))
            && run.phase(group.id()).has_ended()
            && group.has_any_output()
    };
    written_groups(run).chain(nested).filter(could_be_read).map(|group| group.name().into()).collect()
}

/// Lists the paths that a task reads. Of a glob it gives the part before the first wildcard.
fn read_path_starts<'a>(task: TaskView<'a>, sources: &'a [Source]) -> impl Iterator<Item = &'a str> {
    let before_wildcard = |glob: &'a str| glob.split(['*', '?', '[']).next().unwrap_or_default();
    let inputs = task.inputs().iter().map(move |input| match input {
        Input::Path(path) => path,
        Input::Glob { glob } => before_wildcard(glob),
    });
    inputs.chain(sources.iter().map(move |source| match source {
        Source::Lines(path) | Source::Sheet { path, .. } => path,
        Source::Glob(glob) => before_wildcard(glob),
    }))
}

/// Returns `None` for a path in a node's own folder, which no other node sees.
fn absolute(run: &Run, task: TaskId, path: &str) -> Option<String> {
    let Workdir::At(workdir) = run.workdir(task) else { return None };
    Some(workflow::resolve(workdir.to_str()?, path).to_str()?.into())
}
