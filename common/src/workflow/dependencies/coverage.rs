//! Finds the tasks that declare an input which is neither an upload nor a declared output. In a run without a
//! `workdir`, such a file can only be one that an earlier task has written without declaring it.

use std::ops::Range;
use std::path::Path;

use super::declared::{declare, declared_log, inputs_within, outputs_within};
use crate::content::{Form, Upload};
use crate::ids::TaskId;
use crate::workflow::matching::{PathIndex, PathPattern};
use crate::workflow::model::{Settings, Workflow};
use crate::workflow::paths::RunDirectory;
use crate::workflow::remote::{is_remote, without_workdir};
use crate::workflow::view::TaskView;

fn run_folder() -> RunDirectory {
    RunDirectory::new(Some(Path::new("")))
}

/// The paths that some uploads and tasks provide, each with the task that does.
#[derive(Debug, Default)]
pub struct Coverage(PathIndex<Option<TaskId>>);

impl Coverage {
    /// Covers the uploads, and the outputs and logs of the tasks at these positions and of their future members.
    pub fn new(workflow: &Workflow, positions: Range<usize>, uploads: &[Upload]) -> Self {
        let (mut patterns, folder) = (Vec::new(), run_folder());
        for Upload { placed, .. } in uploads {
            let slash = if placed.content.form == Form::Folder { "/" } else { "" };
            patterns.push((PathPattern::of_path("", &format!("{}{slash}", placed.path)), None));
        }
        for task in positions.map(|position| workflow.task(TaskId::from_index(position))) {
            let patterns_of_task = task.task.patterns.as_deref();
            // A step with `use` runs no command, so no node hashes the outputs that it declares itself.
            let is_step = patterns_of_task.is_some_and(|patterns| patterns.used.is_some());
            let outputs = Some(task.outputs().into()).filter(|_| !is_step);
            let own = Settings { workdir: Some(task.workdir().into()), outputs, ..Settings::default() };
            let paths = outputs_within(&own, patterns_of_task);
            let declared = paths.iter().filter_map(|path| declare(task, path, &folder, false));
            let all = declared.chain(declared_log(task, &folder));
            patterns.extend(all.map(|(pattern, _)| (pattern, Some(task.id()).filter(|_| !is_step))));
        }
        Self(patterns.into_iter().collect())
    }

    /// Whether an upload, or another task than the reader, could provide this input.
    pub fn covers(&self, input: &PathPattern, reader: TaskId) -> bool {
        self.0.search(input).values.into_iter().any(|writer| *writer != Some(reader))
    }

    pub fn is_empty(&self) -> bool {
        self.0.patterns().is_empty()
    }
}

impl TaskView<'_> {
    /// Returns the inputs and sources in the run's folder that the task and its future members declare. An entry is
    /// `None` for a path that is all an item, and so could be anything.
    pub fn inputs_in_run_folder(self) -> Vec<Option<PathPattern>> {
        let patterns = self.task.patterns.as_deref();
        if self.inputs().is_empty() && patterns.is_none() {
            return Vec::new();
        }
        let inputs = Some(self.inputs().into());
        let own = Settings { workdir: Some(self.workdir().into()), inputs, ..Settings::default() };
        let (mut paths, folder) = (inputs_within(&own, patterns), run_folder());
        paths.retain(|path| !is_remote(without_workdir(path)));
        let declared = paths.iter().map(|path| (path, declare(self, path, &folder, false).map(|(it, _)| it)));
        let is_inside = |(path, pattern): &(&String, Option<PathPattern>)| {
            !pattern.as_ref().map_or(&path[..], PathPattern::fixed_start).starts_with('/')
        };
        declared.filter(is_inside).map(|(_, pattern)| pattern).collect()
    }
}
