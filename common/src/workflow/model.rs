//! A workflow that has been read and checked. This is also its form in the store.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::history::{Features, Kind};
use crate::ids::{NodeName, TaskId};
use crate::text::OsText;
use crate::units::{Bytes, Cpus, duration};

pub const PRIORITIES: std::ops::RangeInclusive<i8> = -10..=10;
const DEFAULT_GRACE: Duration = Duration::from_secs(5);

/// A DAG of tasks, with every `{{ … }}` filled in.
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
    #[serde(default, with = "duration::optional_seconds")]
    pub timeout: Option<Duration>,
    /// Kept once, and looked through by [`TaskView`].
    pub defaults: Settings,
    /// In the file's order.
    pub tasks: Vec<Task>,
}

impl Workflow {
    pub fn task(&self, id: TaskId) -> TaskView<'_> {
        TaskView { workflow: self, task: &self.tasks[id.index()] }
    }

    pub fn task_ids(&self) -> impl ExactSizeIterator<Item = TaskId> + DoubleEndedIterator + use<> {
        (0..self.tasks.len()).map(TaskId::from_index)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    /// From `after`, and from inputs that are other tasks' outputs. Sorted, with no repeats and no cycle.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<TaskId>,
    pub settings: Settings,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Box<str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub features: Features,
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
    pub jvm: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<When>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Box<[NodeName]>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Shell(String),
    /// Never empty.
    Argv(Vec<OsText>),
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// A task's own settings over the workflow's `defaults` over ours. Maps are merged.
#[derive(Clone, Copy, Debug)]
pub struct TaskView<'a> {
    workflow: &'a Workflow,
    task: &'a Task,
}

impl<'a> TaskView<'a> {
    fn get<T>(self, key: impl Fn(&'a Settings) -> Option<T>) -> Option<T> {
        key(&self.task.settings).or_else(|| key(&self.workflow.defaults))
    }

    fn merged<T: Clone + 'a>(
        self,
        key: impl Fn(&'a Settings) -> &'a BTreeMap<String, T>,
    ) -> BTreeMap<String, T> {
        let entries = key(&self.workflow.defaults).iter().chain(key(&self.task.settings));
        entries.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub fn name(self) -> &'a str {
        &self.task.name
    }

    pub fn parents(self) -> &'a [TaskId] {
        &self.task.parents
    }

    /// Only a workflow that was not checked can lack one.
    pub fn command(self) -> Option<&'a Command> {
        self.get(|settings| settings.run.as_ref())
    }

    /// `None` stands for `bash -euo pipefail -c`.
    pub fn shell(self) -> Option<&'a [String]> {
        self.get(|settings| settings.shell.as_deref())
    }

    /// Absolute, or relative to the run's directory; perhaps empty.
    pub fn workdir(self) -> &'a str {
        self.get(|settings| settings.workdir.as_deref()).unwrap_or_default()
    }

    pub fn inputs(self) -> &'a [Input] {
        self.get(|settings| settings.inputs.as_deref()).unwrap_or_default()
    }

    pub fn outputs(self) -> &'a [String] {
        self.get(|settings| settings.outputs.as_deref()).unwrap_or_default()
    }

    pub fn kind(self, owner: &str) -> Kind {
        match self.get(|settings| settings.kind.as_deref()) {
            Some(name) => Kind { owner: None, name: name.into() },
            None => {
                Kind { owner: Some(owner.into()), name: format!("{}/{}", self.workflow.name, self.name()) }
            }
        }
    }

    pub fn features(self) -> Features {
        self.merged(|settings| &settings.features)
    }

    pub fn memory(self) -> Memory {
        self.get(|settings| settings.memory).unwrap_or(Memory::AUTO)
    }

    pub fn cpus(self) -> Cpus {
        self.get(|settings| settings.cpus).unwrap_or(Cpus::ONE)
    }

    pub fn duration(self) -> Option<Duration> {
        self.get(|settings| settings.duration)
    }

    pub fn timeout(self) -> Option<Duration> {
        self.get(|settings| settings.timeout)
    }

    pub fn grace(self) -> Duration {
        self.get(|settings| settings.grace).unwrap_or(DEFAULT_GRACE)
    }

    pub fn retries(self) -> u32 {
        self.get(|settings| settings.retries).unwrap_or(0)
    }

    pub fn retry_delay(self) -> Duration {
        self.get(|settings| settings.retry_delay).unwrap_or_default()
    }

    pub fn rerun(self) -> bool {
        self.get(|settings| settings.rerun).unwrap_or(true)
    }

    /// Whether its JVMs are sized and watched.
    pub fn jvm(self) -> bool {
        self.get(|settings| settings.jvm).unwrap_or(true)
    }

    pub fn when(self) -> When {
        self.get(|settings| settings.when).unwrap_or_default()
    }

    pub fn env(self) -> BTreeMap<String, String> {
        self.merged(|settings| &settings.env)
    }

    pub fn secrets(self) -> BTreeMap<String, Secret> {
        self.merged(|settings| &settings.secrets)
    }

    /// Without those set to zero, which is how a task opts out of a default.
    pub fn resources(self) -> BTreeMap<String, u64> {
        let mut resources = self.merged(|settings| &settings.resources);
        resources.retain(|_, count| *count > 0);
        resources
    }

    /// Empty where any node will do.
    pub fn nodes(self) -> &'a [NodeName] {
        self.get(|settings| settings.nodes.as_deref()).unwrap_or_default()
    }
}
