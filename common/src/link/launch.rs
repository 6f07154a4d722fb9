//! What a node needs in order to start an attempt.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::datasets::TaskDatasets;
use super::fetch::Publishing;
use super::files::Filing;
use super::objects::ObjectOrder;
use super::provenance::Provenance;
use super::surroundings::{Caller, Workdir};
use crate::ids::AttemptId;
use crate::sizing::{Sizing, is_default};
use crate::text::OsText;
use crate::units::{Bytes, Time, duration};
use crate::workflow::{Checkpoint, Environment, Input, JobFiles, NamedValue, Secret, Wrap};

/// Everything needed to start an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub attempt: AttemptId,
    pub task_name: String,
    /// The program is looked up on the task's own `PATH`. The list is empty only for a `pipe`, and for a join of
    /// parts that has no command.
    pub argv: Vec<OsText>,
    /// True if `argv` ends with shell text and its `$0`. The node then adds the paths of `inputs` as positional
    /// parameters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passes_inputs: bool,
    /// In a `pipe`, stdin goes to the first step and stdout comes from the last. All steps share one sandbox.
    #[serde(default, skip_serializing_if = "Wrap::is_empty")]
    pub wrap: Wrap,
    /// Commands that start together, each reading what the previous command writes. `reservation` is then the sum of
    /// the steps' reservations, each raised to its floor, and `cap` and `threads` do not apply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pipe: Vec<Step>,
    /// The size of the run's scratch, if the task uses that folder. The scratch has this reservation of its own from
    /// its first use on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<Box<EnvironmentOrder>>,
    /// A file that also gets the attempt's output. The path is relative to the working directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// Present for a job of an open run. It has files to remove only if this attempt is a restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<JobFiles>>,
    pub workdir: Workdir,
    /// The user to run as. With `None`, the node chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// With `None`, the task gets the agent's umask, and the agent's environment without its secrets.
    pub caller: Option<Arc<Caller>>,
    /// These variables are set on top of the caller's environment. Later entries win.
    pub env: Vec<(String, String)>,
    pub secrets: BTreeMap<String, Secret>,
    /// Paths in `inputs` and `outputs` are relative to the working directory.
    pub inputs: Vec<Input>,
    /// Whether a missing input, or a glob that matches nothing, fails the attempt before it starts.
    pub inputs_required: bool,
    /// A trailing `/` marks a directory.
    pub outputs: Vec<String>,
    /// What the names of inputs, outputs and columns stand for. `argv` and `env` may have placeholders for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub named_values: Vec<NamedValue>,
    /// Whether to size and watch the task's JVMs.
    pub jvm: bool,
    /// `None` for a task that neither reads nor writes any file that Highwater knows of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filing: Option<Box<Filing>>,
    /// The shell text and arguments in which to look for [`Mentions`]. Empty where the run cannot be resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command_texts: Vec<String>,
    /// `None` where the run cannot be resumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Box<Provenance>>,
    /// `None` for a task that names nothing in S3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects: Option<Box<ObjectOrder>>,
    /// `None` in a run with a `workdir`, and for a task that leaves no declared file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publishing: Option<Box<Publishing>>,
    /// `None` for a task that neither reads nor writes a dataset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub datasets: Option<Box<TaskDatasets>>,
    pub reservation: Bytes,
    pub cap: Cap,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sizing: Sizing,
    #[serde(default, skip_serializing_if = "is_default")]
    pub filling: Filling,
    pub group: Group,
    pub threads: u64,
    /// Whether to pass `threads` on to libraries, in the [variables](crate::threads) that the user has not set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sets_thread_variables: bool,
    /// How many of each of the node's resources the attempt is given.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, u64>,
    #[serde(default, with = "duration::optional_seconds")]
    pub timeout: Option<Duration>,
    /// How long the processes have between TERM and KILL.
    #[serde(with = "duration::seconds")]
    pub grace: Duration,
}

/// What a node needs to know to share its memory between attempts over time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filling {
    /// The attempt's likely duration, without pauses.
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub expected: Option<Duration>,
    /// The attempt's likely memory in equal steps of that duration. If there is one, [`Launch::reservation`] is only
    /// the likely peak: the node guarantees the first step at the start, and after that what the attempt uses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forecast: Vec<Bytes>,
    /// True if the attempt must never be the one that gives way.
    #[serde(skip_serializing_if = "is_default")]
    pub is_protected: bool,
}

/// What a node needs in order to build and activate a task's `environment`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnvironmentOrder {
    pub wanted: Environment,
    /// The run directory, in whose `.highwater/` the environment is kept.
    pub project: Workdir,
    /// The task's own `env`. Builds and activation see these variables, but not the task's params and items.
    pub variables: Vec<(String, String)>,
    /// When the run was submitted or last retried. A build that failed before then is tried again.
    pub queued_at: Time,
}

impl EnvironmentOrder {
    /// Returns the files that the environment is built from.
    pub fn files(&self) -> Vec<String> {
        self.wanted.files()
    }
}

/// One command of a `pipe`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub argv: Vec<OsText>,
    pub passes_inputs: bool,
    /// These variables are set on top of [`Launch::env`].
    pub env: Vec<(String, String)>,
    pub reservation: Bytes,
    pub cap: Cap,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sizing: Sizing,
    pub threads: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sets_thread_variables: bool,
}

/// How an attempt's cap relates to its reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cap {
    /// The cap is exactly the reservation.
    Fixed,
    /// The cap is at least the reservation and [`super::LEARNED_FLOOR`], plus loans of unreserved memory. It never
    /// exceeds `max`.
    Learned { max: Option<Bytes> },
    /// Under `full-parallel`, the group's cap is reserved once and its attempts compete for it. `max` is a fixed size
    /// or a ceiling that the user gave, which still holds.
    Shared { max: Option<Bytes> },
}

/// A cap that several attempts of one run share. It lies between the node's cap and each attempt's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The stage and the attempt's run together identify the group. There is no stage under `flow`.
    pub stage: Option<u32>,
    /// This is `None` if only the node bounds the run. It is always set for [`Cap::Shared`].
    pub cap: Option<Bytes>,
}
