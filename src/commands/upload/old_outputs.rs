//! Tells the files that a run needs from those that an earlier run has left, and that a task will make again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use highwater_agent::project::LocalOutputs;
use highwater_common::ids::TaskId;
use highwater_common::workflow::{Input, PathIndex, PathPattern, TaskView, Workflow, remote};

use super::items::{active_tasks, from_root, pattern_of};
use crate::failure::Failure;
use crate::transfer_records::{self, Downloaded, Records};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reader {
    /// A task as it is written, which stands for all its items.
    Task(TaskId),
    OnEnd,
}

impl Reader {
    pub fn of(task: TaskView) -> Self {
        Self::Task(written(task))
    }
}

fn written(task: TaskView) -> TaskId {
    task.lineage().find(|task| task.is_written()).unwrap_or(task).id()
}

/// An output or a log of a task.
struct Output {
    writer: TaskId,
    /// The number of names in its path.
    depth: usize,
    /// A part of its path is not known yet.
    is_wild: bool,
    /// The task changes it in place, and so needs what is there.
    is_updated: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Needed,
    Old,
    /// Only its name suggests that it is an output.
    ProbablyOld,
}

pub struct OldOutputs<'a> {
    workflow: &'a Workflow,
    root: PathBuf,
    outputs: PathIndex<Output>,
    /// The outputs as they are written, which also cover those of items that are gone.
    templates: PathIndex<()>,
    local: LocalOutputs,
    downloads: Option<Records<Downloaded>>,
    /// For a writer and a reader, whether the reader is sure to run first.
    is_upstream: HashMap<(TaskId, TaskId), bool>,
}

impl<'a> OldOutputs<'a> {
    pub fn of(workflow: &'a Workflow, root: &Path) -> Result<Self, Failure> {
        let mut outputs = Vec::new();
        for task in active_tasks(workflow).filter(|task| !task.is_expanded()) {
            let in_project = |path: &str| from_root(task.workdir(), &path.into());
            let (log, updated) = (task.log(), task.updated_outputs());
            let inputs = task.inputs().iter().map(|input| from_root(task.workdir(), input));
            let inputs: HashSet<Input> = inputs.collect();
            for name in task.outputs().iter().chain(&log).filter(|name| !remote::is_remote(name)) {
                let path = in_project(name);
                if Path::new(path.text()).starts_with("..") {
                    return Err(Failure::BadInput(format!(
                        "{} writes {}, which is outside the project's folder. With --upload, the run has only that \
                         folder on the nodes. Change the path",
                        task.name(),
                        path.text()
                    )));
                }
                let output = Output {
                    writer: written(task),
                    depth: Path::new(path.text()).components().count(),
                    is_wild: matches!(path, Input::Glob { .. }),
                    is_updated: updated.contains(name) || inputs.contains(&path),
                };
                outputs.push((pattern_of("", &path), output));
            }
        }
        let top_level = workflow.task_ids().map(|id| workflow.task(id)).filter(|task| task.group().is_none());
        Ok(Self {
            workflow,
            root: root.into(),
            outputs: outputs.into_iter().collect(),
            templates: top_level.flat_map(|task| task.possible_outputs("")).map(|it| (it, ())).collect(),
            local: LocalOutputs::new(root, &workflow.name),
            downloads: transfer_records::of_downloads(root),
            is_upstream: HashMap::new(),
        })
    }

    /// Returns true if a task may write at this path from the project's folder, or inside it, or around it.
    pub fn touches(&self, path: &Input) -> bool {
        !self.outputs.search(&pattern_of("", path)).values.is_empty()
    }

    /// Judges what is at a path. `is_named` is false if only a glob or a folder leads to it.
    pub fn judge(&mut self, path: &Path, is_named: bool, readers: &BTreeSet<Reader>) -> Verdict {
        let (pattern, depth) = (PathPattern::of_path("", &path.to_string_lossy()), path.components().count());
        let mut around = self.outputs.search(&pattern).values;
        around.retain(|output| output.depth <= depth);
        if around.iter().any(|output| output.is_updated) {
            return Verdict::Needed;
        } else if around.iter().any(|output| output.depth == depth && !output.is_wild) {
            return Verdict::Old;
        }
        // What a task reads before the writer runs cannot be that writer's.
        let mut may_come_from = |output: &Output| {
            readers.iter().any(|reader| match *reader {
                Reader::OnEnd => true,
                Reader::Task(reader) => !*(self.is_upstream.entry((output.writer, reader)))
                    .or_insert_with(|| runs_first(self.workflow, reader, output.writer)),
            })
        };
        let suspects: Vec<&Output> = around.iter().copied().filter(|output| may_come_from(output)).collect();
        if suspects.iter().any(|output| !output.is_wild) {
            return Verdict::Old;
        }
        let could_be_output =
            (!is_named || !around.is_empty()) && !self.templates.search(&pattern).values.is_empty();
        let is_suspect = !suspects.is_empty() && !is_named;
        if could_be_output && self.is_from_a_run(path) {
            Verdict::Old
        } else if is_suspect {
            Verdict::ProbablyOld
        } else {
            Verdict::Needed
        }
    }

    fn is_from_a_run(&mut self, path: &Path) -> bool {
        let download = self.downloads.as_ref().and_then(|records| records.by_path.get(path.to_str()?));
        download.is_some_and(|download| download.describes(&self.root.join(path)))
            || self.local.is_as_made(path)
    }
}

/// Returns true if `reader` is `writer`, or `writer` waits for it.
fn runs_first(workflow: &Workflow, reader: TaskId, writer: TaskId) -> bool {
    if workflow.task(reader).written_parents().contains(&writer) {
        return false;
    }
    let (mut due, mut seen) = (vec![writer], HashSet::from([writer]));
    while let Some(task) = due.pop().map(|id| workflow.task(id)) {
        if task.id() == reader {
            return true;
        }
        let parents = task.lineage().flat_map(TaskView::written_parents).copied();
        let used = task.members().into_iter().flatten().filter(|id| workflow.task(*id).is_written());
        due.extend(parents.chain(used).filter(|id| seen.insert(*id)));
    }
    false
}
