//! A workflow that has been read and checked. This is also its form in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::checkpoint::Checkpointing;
use super::patterns::{Member, Patterns, Role};
use super::spark::Spark;
use super::sparse::Sparse;
use super::view::TaskView;
use crate::history::Kind;
use crate::ids::{NodeName, TaskId};
use crate::text::OsText;
use crate::units::{Bytes, Cpus, duration};

pub const PRIORITIES: std::ops::RangeInclusive<i8> = -10..=10;

/// A DAG of tasks. Every `{{ … }}` is filled in, except in groups, which never run themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    pub name: String,
    pub policy: Policy,
    #[serde(default)]
    pub priority: i8,
    /// It waits for its owner's earlier runs of the same name, and they for it.
    #[serde(default)]
    pub no_overlap: bool,
    pub params: BTreeMap<String, String>,
    /// Those of them that the file names somewhere, as `{{ params.NAME }}` or `$param_NAME`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub named_params: BTreeSet<String>,
    #[serde(default, with = "duration::optional_seconds")]
    pub timeout: Option<Duration>,
    /// Kept once, and looked through by [`TaskView`].
    pub defaults: Settings,
    /// In the file's order, and then the members of groups in order of expansion.
    pub tasks: Vec<Task>,
    /// What each group that has been expanded waited for until then.
    #[serde(skip)]
    pub former_parents: BTreeMap<TaskId, Vec<TaskId>>,
}

impl Workflow {
    pub fn task(&self, id: TaskId) -> TaskView<'_> {
        TaskView::new(self, id)
    }

    /// All the keys that it has, also in steps and in the files that it uses.
    pub fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        self.tasks.iter().flat_map(Task::all_settings).chain([&self.defaults])
    }

    /// How the names start of the kinds that its steps and executors, and members that it is yet to have, may be of.
    pub fn kind_prefixes(&self, owner: &str) -> BTreeSet<Kind> {
        let has_parts =
            |settings: &Settings| matches!(settings.run, Some(Command::Pipe(_) | Command::Spark(_)));
        let has_more =
            |task: &&Task| task.patterns.is_some() || has_parts(&task.settings) || has_parts(&self.defaults);
        let mut open = self.tasks.iter().filter(has_more).peekable();
        let own = open.peek().map(|_| Kind { owner: Some(owner.into()), name: format!("{}/", self.name) });
        let settings = open.flat_map(Task::all_settings).chain(own.as_ref().map(|_| &self.defaults));
        let named = settings.filter_map(|settings| settings.kind.as_deref());
        named.map(|name| Kind { owner: None, name: super::holes::start(name).into() }).chain(own).collect()
    }

    /// Whether it only tries out settings, for `highwater tune`.
    pub fn is_tuning(&self) -> bool {
        let last = self.tasks.last().and_then(|task| task.member.as_ref());
        last.is_some_and(|member| member.role == Role::Setting { is_trial: true })
    }

    pub fn task_ids(&self) -> impl ExactSizeIterator<Item = TaskId> + DoubleEndedIterator + use<> {
        (0..self.tasks.len()).map(TaskId::from_index)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    /// From `after`, and from inputs that are other tasks' outputs. Sorted, with no repeats and no cycle.
    /// Once a group has been expanded, they are its members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<TaskId>,
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patterns: Option<Arc<Patterns>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Box<Member>>,
    /// The ids of what it has been expanded into.
    #[serde(skip)]
    pub members: Option<Range<u32>>,
}

impl Task {
    /// Its keys, those of its steps, and those of the tasks that it uses.
    pub fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        let steps = if let Some(Command::Pipe(steps)) = &self.settings.run { &steps[..] } else { &[] };
        let used = self.patterns.as_ref().and_then(|patterns| patterns.used.as_deref()).unwrap_or_default();
        let inner: Vec<&Settings> = used.iter().flat_map(Self::all_settings).collect();
        [&self.settings].into_iter().chain(steps).chain(inner)
    }
}

/// The keys of a task or of `defaults`, as far as they were given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Command>,
    /// The words that shell text follows as one more argument, such as `["sh", "-c"]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<Box<[String]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Box<[Input]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outputs: Option<Box<[String]>>,
    /// The paths of those `outputs` that have `update: true` of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated: Option<Box<[String]>>,
    /// All its outputs are updated in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftovers: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Box<str>>,
    #[serde(skip_serializing_if = "Sparse::is_empty")]
    pub features: Sparse<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub duration: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub grace: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub retry_delay: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_exit_codes: Option<Box<[u8]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jvm: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<When>,
    #[serde(skip_serializing_if = "Sparse::is_empty")]
    pub env: Sparse<String>,
    #[serde(skip_serializing_if = "Sparse::is_empty")]
    pub secrets: Sparse<Secret>,
    #[serde(skip_serializing_if = "Sparse::is_empty")]
    pub resources: Sparse<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Box<[NodeName]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_failure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scratch: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Box<Contained>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Box<Checkpointing>>,
    /// Numbers that have holes in them: features by name, and `cpus` under the empty name.
    #[serde(skip_serializing_if = "Sparse::is_empty")]
    pub late: Sparse<String>,
}

/// `None` opts out of a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contained {
    pub within: Option<Container>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Shell(String),
    /// Empty only for a plain join of parts.
    Argv(Vec<OsText>),
    /// Each step has a `run` that is no pipe.
    Pipe(Vec<Settings>),
    /// It is merged with that of `defaults`.
    Spark(Box<Spark>),
}

impl Command {
    /// A `spark` block need not name its application if another that it is merged with does.
    pub(super) fn is_complete(&self) -> bool {
        !matches!(self, Self::Spark(spark) if !spark.has_app())
    }
}

/// A file or folder that a task reads, or all those that match a pattern.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Input {
    Path(String),
    /// With `*`, `?`, `[…]` and `**`. One of those characters in brackets stands for itself.
    Glob {
        glob: String,
    },
}

impl Input {
    pub fn text(&self) -> &str {
        match self {
            Self::Path(text) | Self::Glob { glob: text } => text,
        }
    }
}

impl From<&str> for Input {
    fn from(path: &str) -> Self {
        Self::Path(path.into())
    }
}

/// Where a file may be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    Bytes,
    /// After every so many lines, counted from the file's start.
    Lines(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Container {
    pub root: Root,
    /// Further paths of the node that it sees, at the same place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub binds: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// For Apptainer: a path or a URI.
    Image(String),
    /// For bubblewrap.
    Folder(String),
}

impl Root {
    /// The file or folder that it is read from. `None` for an image that is fetched from elsewhere.
    pub fn path(&self) -> Option<&str> {
        let uri = match self {
            Self::Folder(path) => return Some(path),
            Self::Image(uri) => uri,
        };
        match uri.split_once(':') {
            // The name of an image may follow that of its archive.
            Some(("docker-archive" | "oci-archive" | "oci", rest)) => rest.split(':').next(),
            Some(("docker-daemon", _)) => None,
            _ => (!uri.contains("://")).then_some(uri),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Learned { start: Option<Bytes>, max: Option<Bytes> },
    Fixed(Bytes),
}

impl Memory {
    pub const AUTO: Self = Self::Learned { start: None, max: None };

    /// The figure that the user expects to be enough.
    pub fn requested(self) -> Option<Bytes> {
        match self {
            Self::Learned { start, .. } => start,
            Self::Fixed(size) => Some(size),
        }
    }
}

/// Where a node finds a secret's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Secret {
    /// The file's content, less one final newline. The path is relative to the task's working directory.
    File(String),
}

/// What a task needs of its parents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// All have succeeded.
    #[default]
    Success,
    /// All have ended, and one has failed or was skipped because of a failure.
    Failure,
    /// All have ended.
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    #[default]
    Flow,
    CIdm,
    Idm,
    FullParallel,
}

impl Policy {
    pub const ALL: [Self; 4] = [Self::Flow, Self::CIdm, Self::Idm, Self::FullParallel];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flow => "flow",
            Self::CIdm => "c-idm",
            Self::Idm => "idm",
            Self::FullParallel => "full-parallel",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a policy. Choose flow, c-idm, idm or full-parallel")]
pub struct UnknownPolicy(String);

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(text: &str) -> Result<Self, UnknownPolicy> {
        let spelt = text.trim().to_lowercase().replace('_', "-");
        Self::ALL.into_iter().find(|policy| policy.name() == spelt).ok_or_else(|| UnknownPolicy(text.into()))
    }
}
