//! Checks each `from` against the task that it names, and finds out whether the two share axes.

use std::sync::Arc;

use super::error::Faults;
use super::linker::TaskSource;
use crate::ids::TaskId;
use crate::text::nearest;
use crate::workflow::dependencies::shared_axes;
use crate::workflow::model::{Each, Origin, Reads, Workflow};
use crate::workflow::view::TaskView;

/// `has_directory` is false for a run in fresh folders, which an absolute `workdir` cannot refer to.
fn check(reader: TaskView, writer: TaskView, origin: &Origin, has_directory: bool) -> Result<(), String> {
    let name = writer.name();
    if !writer.has_any_output() {
        return Err(format!("`{name}` has no `outputs` to read. Declare them there, or use `after`"));
    }
    let is_in_run_folder =
        !writer.workdir().starts_with('/') && writer.outputs().iter().any(|path| !path.starts_with('/'));
    if !has_directory && is_in_run_folder && reader.workdir().starts_with('/') {
        return Err(format!(
            "the outputs of `{name}` are in the run's own folder, which cannot be found from an absolute `workdir`. \
             Give the run a workdir"
        ));
    }
    let Some(output) = &origin.output else { return Ok(()) };
    let labels = writer.task.all_settings().flat_map(|settings| settings.output_labels());
    let mut known: Vec<&str> =
        labels.chain(writer.output_labels()).filter_map(|it| it.name.as_deref()).collect();
    if known.contains(&output.as_str()) {
        return Ok(());
    }
    known.sort_unstable();
    known.dedup();
    let advice = match nearest(output, known.iter().copied()) {
        Some(known) => format!("Did you mean `{known}`?"),
        None if known.is_empty() => format!("Write its outputs as a map, such as {{ {output}: PATH }}"),
        None => format!("It has {}", known.join(", ")),
    };
    Err(format!("`{name}` has no output named `{output}`. {advice}"))
}

/// The tasks must have been read without a fault.
pub(super) fn link(
    workflow: &mut Workflow,
    written: &[TaskSource],
    has_directory: bool,
    faults: &mut Faults,
) {
    for (id, source) in workflow.task_ids().zip(written) {
        let reader = workflow.task(id);
        let mut are_by_item = Vec::new();
        for (writer, origin) in reader.origins() {
            if let Err(cause) = check(reader, writer, origin, has_directory) {
                let inputs = source.dependency_keys.inputs.unwrap_or(source.key);
                let fault = inputs.fault_at(&[origin.output.as_deref().unwrap_or(writer.name())], cause);
                faults.push(fault.within(format_args!("`inputs` of task `{}`", reader.name())));
            }
            are_by_item.push(origin.is_by_item && !shared_axes(reader, writer).is_empty());
        }
        if !are_by_item.is_empty() {
            note_shared_axes(workflow, id, &are_by_item);
        }
    }
}

/// `are_by_item` has an answer for each `from` of the task.
fn note_shared_axes(workflow: &mut Workflow, id: TaskId, are_by_item: &[bool]) {
    let task = &mut workflow.tasks[id.index()];
    let origins = task.settings.extras_mut().wires.iter_mut().filter_map(|wire| match &mut wire.reads {
        Reads::From(origin) => Some(origin),
        Reads::File(_) => None,
    });
    let mut foreach = task.patterns.as_mut().and_then(|patterns| Arc::make_mut(patterns).foreach.as_mut());
    for (origin, &is_by_item) in origins.zip(are_by_item) {
        origin.is_by_item = is_by_item;
        if let Some(foreach) = foreach.as_deref_mut().filter(|_| is_by_item) {
            foreach.gathers.push(Each { offset: origin.offset, waits_for_all: false });
        }
    }
}
