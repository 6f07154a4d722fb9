//! What a survey knows of each task.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use highwater_common::ids::{NodeName, TaskId};
use highwater_common::link::{Done, Finding, Shape};
use highwater_common::workflow::remote::is_remote;
use highwater_common::workflow::{Listing, PathPattern, TaskView, Workflow};
use indexmap::IndexMap;

use super::SurveyRequest;
use crate::provenance::{is_made_in_one_piece, own_parents};
use crate::records::RunRecord;

/// Stands in for the directory of a run without a `workdir`, where paths are compared.
const FRESH_DIRECTORY: &str = "/\u{2}";

/// How much of a task the run's targets need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wanted {
    #[default]
    No,
    /// It is a group, and only some of its members are needed.
    Partly,
    Wholly,
}

/// Why a task would be skipped in a run in which nothing fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Skip {
    SwitchedOff,
    NothingFailed,
    With(TaskId),
}

/// Why a task has to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    NotResumed,
    Forced,
    /// Its finding says why.
    Stale,
    /// Its parents' results are not those that it was made from.
    OtherUpstream,
    /// This parent runs.
    After(TaskId),
    /// This reader needs the temporary output with this index.
    NeededBy(TaskId, usize),
    /// A target asks for the temporary output with this index.
    AskedFor(usize),
    /// It is a group whose members are not known.
    Unexpanded,
    /// It is a group, and some of its members run.
    Members,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Surveyed {
    pub wanted: Wanted,
    /// A target asks for its temporary outputs, or for those of its members.
    pub keeps_temporary: bool,
    pub is_forced: bool,
    pub skip: Option<Skip>,
    pub finding: Option<Finding>,
    pub runs: Option<Cause>,
    /// True if the task or one of its members runs, and not only to make a temporary file again.
    pub runs_by_itself: bool,
    /// When the task, or the last of its members, last succeeded.
    pub last_end_ns: Option<i64>,
}

/// What came of the attempt to expand a group.
#[derive(Clone, Debug)]
pub(super) enum Unfolding {
    Listed(Vec<Listing>),
    Shaped(Shape),
    /// The phrase says why its items cannot be read.
    Failed(String),
}

pub struct Survey {
    pub(super) request: SurveyRequest,
    pub(super) tasks: Vec<Surveyed>,
    /// Has an entry for each group that the survey itself has tried to expand. Parents come first.
    pub(super) unfoldings: IndexMap<TaskId, Unfolding>,
    /// The tasks that depend on each task's result. Members of a group are not listed for the group's parents.
    pub(super) children: Vec<Vec<TaskId>>,
    /// The groups that may have other members in the run than in the survey, if a task before them runs.
    pub(super) open: HashSet<TaskId>,
    /// For each group whose members cannot be named before the run, the reason.
    pub(super) unexpandable: HashMap<TaskId, String>,
    /// The targets that name no known task, each with the open groups that could yet have it.
    pub(super) unmet_targets: Vec<(String, Vec<TaskId>)>,
}

impl Survey {
    pub(super) fn new(request: SurveyRequest) -> Self {
        Self {
            request,
            tasks: Vec::new(),
            unfoldings: IndexMap::new(),
            children: Vec::new(),
            open: HashSet::new(),
            unexpandable: HashMap::new(),
            unmet_targets: Vec::new(),
        }
    }

    /// Returns the workflow, expanded as far as the survey could.
    pub fn workflow(&self) -> &Arc<Workflow> {
        &self.request.workflow
    }

    pub(super) fn view(&self, id: TaskId) -> TaskView<'_> {
        self.request.workflow.task(id)
    }

    pub(super) fn of(&self, id: TaskId) -> &Surveyed {
        &self.tasks[id.index()]
    }

    pub(super) fn of_mut(&mut self, id: TaskId) -> &mut Surveyed {
        &mut self.tasks[id.index()]
    }

    pub(super) fn done(&self, id: TaskId) -> Option<&Done> {
        if let Some(Finding::Done(done)) = &self.of(id).finding { Some(done) } else { None }
    }

    /// Takes in the tasks that have been added to the workflow since the last call.
    pub(super) fn add_new_tasks(&mut self) {
        let workflow = self.request.workflow.clone();
        let first_new = self.tasks.len();
        self.tasks.resize(workflow.tasks.len(), Surveyed::default());
        self.children.resize(workflow.tasks.len(), Vec::new());
        for task in workflow.task_ids().skip(first_new) {
            for parent in own_parents(workflow.task(task)) {
                self.children[parent.index()].push(task);
            }
        }
    }

    /// Lists a group's members. The samples of a task are no members, since they have no result.
    pub(super) fn members(&self, id: TaskId) -> impl DoubleEndedIterator<Item = TaskId> + use<> {
        let task = self.view(id);
        task.members().filter(|_| task.is_expanded()).into_iter().flatten()
    }

    /// Whether the task is needed, would not be skipped, and is no sample.
    pub(super) fn is_in_run(&self, id: TaskId) -> bool {
        self.of(id).wanted != Wanted::No && self.of(id).skip.is_none() && !self.view(id).is_sandboxed()
    }

    /// Whether the task is a `foreach` or a `use` whose members are not known.
    pub(super) fn has_unknown_members(&self, id: TaskId) -> bool {
        self.view(id).is_unexpanded() && !is_made_in_one_piece(self.view(id))
    }

    /// The run directory, as the start of path patterns.
    pub(super) fn directory(&self) -> &str {
        self.request.directory.as_deref().and_then(Path::to_str).unwrap_or(FRESH_DIRECTORY)
    }

    /// Returns the task's working directory, as the start of path patterns.
    pub(super) fn workdir(&self, task: TaskView) -> String {
        Path::new(self.directory()).join(task.workdir()).to_string_lossy().into()
    }

    /// Returns the folder from which a task's path is compared with others. A URL means the same in every `workdir`.
    pub(super) fn base_of<'a>(&'a self, path: &str, workdir: &'a str) -> &'a str {
        if is_remote(path) { self.directory() } else { workdir }
    }

    pub(super) fn output_patterns(&self, task: TaskView) -> Vec<PathPattern> {
        let workdir = self.workdir(task);
        task.outputs()
            .iter()
            .map(|output| PathPattern::of_path(self.base_of(output, &workdir), output))
            .collect()
    }

    /// Sorts tasks by the nodes that they may run on.
    pub(super) fn by_nodes(
        &self,
        tasks: impl IntoIterator<Item = TaskId>,
    ) -> BTreeMap<Vec<NodeName>, Vec<TaskId>> {
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        for task in tasks {
            sorted.entry(self.view(task).nodes().to_vec()).or_default().push(task);
        }
        sorted
    }

    /// Whether a run with this record has to be surveyed before it starts anything.
    pub fn is_needed_for(record: &RunRecord) -> bool {
        record.resume || !record.targets.is_empty()
    }
}
