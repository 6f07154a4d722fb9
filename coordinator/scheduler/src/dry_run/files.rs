//! Makes up the files of a dry run whose nodes share no folder, so that placement moves them as in a real run.

use std::collections::{BTreeMap, HashMap, HashSet};

use highwater_common::content::{Content, Digest, Form, Placed, Upload};
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{self, Input, TaskView, Workflow};
use highwater_predictor::Predictor;

use crate::replan::writer_count;
use crate::run::Run;

/// The sizes of the files that exist already, by their paths from the run directory.
pub type FileSizes = BTreeMap<String, Bytes>;

fn path_in_run(task: TaskView, path: &str) -> String {
    workflow::resolve(task.workdir(), path).to_string_lossy().into_owned()
}

fn made_up(path: String, size: Bytes, form: Form) -> Placed {
    Placed { content: Content { digest: Digest::of(path.as_bytes()), size, form, modified_ns: 0 }, path }
}

/// Lists the existing inputs that no task makes. A glob of a task without parents stands for all that it matches.
pub(super) fn uploads(workflow: &Workflow, sizes: &FileSizes) -> Vec<Upload> {
    let tasks = || workflow.task_ids().map(|id| workflow.task(id));
    let mut seen: HashSet<String> =
        tasks().flat_map(|task| task.outputs().iter().map(move |path| path_in_run(task, path))).collect();
    let mut uploads = Vec::new();
    for task in tasks() {
        let inputs =
            task.inputs().iter().filter(|input| matches!(input, Input::Path(_)) || task.parents().is_empty());
        for path in inputs.map(|input| path_in_run(task, input.text())) {
            if let Some(size) =
                sizes.get(&path).filter(|_| !path.starts_with('/') && seen.insert(path.clone()))
            {
                uploads.push(Upload { placed: made_up(path, *size, Form::File), only_if_declared: true });
            }
        }
    }
    uploads
}

/// Returns the files that a task's success leaves. `paths` are those that its node is told to publish, and `guess` is
/// the size of those that do not exist yet.
pub(super) fn outputs(view: TaskView, paths: Vec<String>, sizes: &FileSizes, guess: Bytes) -> Vec<Placed> {
    let folders: Vec<String> = view
        .outputs()
        .iter()
        .filter(|path| path.ends_with('/'))
        .map(|path| path_in_run(view, path))
        .collect();
    let file = |path: String| {
        let form = if folders.contains(&path) { Form::Folder } else { Form::File };
        let size = sizes.get(&path).copied().unwrap_or(guess);
        made_up(path, size, form)
    };
    paths.into_iter().map(file).collect()
}

/// History has only the total size of a task's inputs. So an output that does not exist yet gets an equal part of what
/// its largest reader usually reads, beside the files that do exist. This remembers that part for each reader.
#[derive(Default)]
pub(super) struct ExpectedSizes(HashMap<TaskId, Bytes>);

impl ExpectedSizes {
    pub fn of_outputs(&mut self, run: &Run, task: TaskId, sizes: &FileSizes, history: &Predictor) -> Bytes {
        let children = run.graph().children(task).iter();
        children.map(|child| self.of_inputs(run, *child, sizes, history)).max().unwrap_or_default()
    }

    fn of_inputs(&mut self, run: &Run, reader: TaskId, sizes: &FileSizes, history: &Predictor) -> Bytes {
        if let Some(size) = self.0.get(&reader) {
            return *size;
        }
        let view = run.workflow.task(reader);
        let size = if view.is_expanded() {
            self.of_outputs(run, reader, sizes, history)
        } else {
            let total = run.facts(reader).input.or_else(|| history.usual_input(run.kind(reader)));
            let paths = view.inputs().iter().map(|input| path_in_run(view, input.text()));
            let known: Vec<Bytes> = paths.filter_map(|path| sizes.get(&path).copied()).collect();
            let unknown = (view.inputs().len() - known.len()).max(writer_count(run, reader)).max(1);
            (total.unwrap_or_default() - known.into_iter().sum()).times(1.0 / unknown as f64)
        };
        self.0.insert(reader, size);
        size
    }
}
