//! A whole workflow: its tasks, and the keys that apply to the run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::patterns::Role;
use super::policy::Policy;
use super::settings::{Command, Settings};
use super::task::Task;
use crate::history::Kind;
use crate::ids::TaskId;
use crate::units::duration;
use crate::workflow::placeholders;

pub const PRIORITIES: std::ops::RangeInclusive<i8> = -10..=10;

/// A DAG of tasks. Every `{{ … }}` is filled in, except in groups, which never run themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    pub name: String,
    pub policy: Policy,
    #[serde(default)]
    pub priority: i8,
    /// A run with this set never overlaps with its owner's other runs of the same name.
    #[serde(default)]
    pub no_overlap: bool,
    /// Whether a run reuses what is done, unless its caller says otherwise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resume: bool,
    /// The workflow starts with no tasks, and a client adds them as jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
    pub params: BTreeMap<String, String>,
    /// The params that the file names somewhere, as `{{ params.NAME }}` or `$param_NAME`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub named_params: BTreeSet<String>,
    #[serde(default, with = "duration::optional_seconds")]
    pub timeout: Option<Duration>,
    /// The commands and webhooks of `on_end`, each as the settings of a task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_end: Vec<Settings>,
    /// The run directory, if it is known and some task has a `from`. It spells paths for tasks that work outside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<String>,
    /// The defaults are stored once. `TaskView` looks a key up here when a task lacks it.
    pub defaults: Settings,
    /// The tasks in the file's order, and then the members of groups in order of expansion.
    pub tasks: Vec<Task>,
    /// The parents that each expanded group had before its members replaced them.
    #[serde(skip)]
    pub former_parents: BTreeMap<TaskId, Vec<TaskId>>,
    /// An estimate of the memory that the text of all members takes.
    #[serde(skip)]
    pub member_bytes: usize,
    #[serde(skip)]
    pub wiring: Wiring,
}

/// Keeps track of the tasks whose `from` has no paths yet.
#[derive(Clone, Debug, Default)]
pub struct Wiring {
    /// How many of the workflow's tasks have been looked at.
    pub(crate) tasks_seen: usize,
    /// The readers, by the group that each waits to see expanded.
    pub(crate) waiting: BTreeMap<TaskId, Vec<Unwired>>,
}

/// The wiring follows from the tasks, and is worked out again for a workflow that was stored. So it never makes two
/// workflows differ.
impl PartialEq for Wiring {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Unwired {
    pub reader: TaskId,
    /// The writers that are still to be looked at, each with the position of its `from` among the reader's entries.
    pub unseen: Vec<(TaskId, usize)>,
}

impl Workflow {
    /// Returns every set of keys in the workflow, including those of steps and of used files.
    pub fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        self.tasks.iter().flat_map(Task::all_settings).chain([&self.defaults])
    }

    /// Returns prefixes that cover the kinds of the workflow's steps, Spark executors and future members.
    pub fn kind_prefixes(&self, owner: &str) -> BTreeSet<Kind> {
        let has_parts =
            |settings: &Settings| matches!(settings.run, Some(Command::Pipe(_) | Command::Spark(_)));
        let has_more =
            |task: &&Task| task.patterns.is_some() || has_parts(&task.settings) || has_parts(&self.defaults);
        let mut tasks = self.tasks.iter().filter(has_more).peekable();
        if tasks.peek().is_none() {
            return BTreeSet::new();
        }
        let own = Kind { owner: Some(owner.into()), name: format!("{}/", self.name) };
        let settings = tasks.flat_map(Task::all_settings).chain([&self.defaults]);
        let named = settings.filter_map(|settings| settings.kind.as_deref());
        named.map(|name| Kind { owner: None, name: placeholders::start(name).into() }).chain([own]).collect()
    }

    /// Returns true if the workflow only tries out settings, for `highwater tune`.
    pub fn is_tuning(&self) -> bool {
        let last = self.tasks.last().and_then(|task| task.member.as_ref());
        last.is_some_and(|member| member.role == Role::Setting { is_trial: true })
    }

    pub fn task_ids(&self) -> impl ExactSizeIterator<Item = TaskId> + DoubleEndedIterator + use<> {
        (0..self.tasks.len()).map(TaskId::from_index)
    }
}
