//! The JSON of the REST API, which `--json` prints too.

mod allocations;
mod bookings;
mod explanation;
mod history;
mod nodes;
mod plans;
mod tokens;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::attempt::{Enforcement, Outcome};
use crate::ids::{NodeName, RunId};
use crate::jvm::JvmUsage;
use crate::link::Caller;
use crate::spark::SparkUsage;
use crate::text::OsText;
use crate::units::{Bytes, Cpus, Time};
use crate::workflow::{Listing, Listings, Policy};

pub use allocations::*;
pub use bookings::*;
pub use explanation::*;
pub use history::*;
pub use nodes::*;
pub use plans::*;
pub use tokens::*;

/// An error, as `application/problem+json` (RFC 9457).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// The thing, the cause and the way out.
    pub detail: String,
    /// For a booking that was refused: the nearest windows that are free.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<Window>,
    /// For a `resume` that was refused: the earlier run that has not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

/// The answer of `/health` and `/ready`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// `ok`.
    pub status: String,
    pub version: String,
}

impl Health {
    pub fn ok() -> Self {
        Self { status: "ok".into(), version: crate::VERSION.into() }
    }
}

/// A request to run something, with all that the command line can say about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub work: Work,
    /// An absolute path. Without it, each node makes a fresh folder for the run.
    #[schema(value_type = Option<String>)]
    pub workdir: Option<PathBuf>,
    /// Overrides the workflow's own.
    pub policy: Option<Policy>,
    #[serde(default)]
    pub bounds: Bounds,
    /// Cancel the other tasks as soon as one fails.
    #[serde(default)]
    pub fail_fast: bool,
    /// Leave out the tasks that earlier runs of the same owner, name and directory have done.
    #[serde(default)]
    pub resume: bool,
    #[serde(default)]
    pub queueing: Queueing,
    /// Without it, tasks get the agent's environment.
    pub caller: Option<Caller>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Workflow(WorkflowText),
    Command(SingleCommand),
    Tuning(Tuning),
}

/// Runs one task once with each of some settings, one at a time, and leaves its real outputs alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    pub workflow: WorkflowText,
    /// As in a request for a plan.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Vec<Listing>>)]
    pub listings: Listings,
    /// One that has `tune`. For a `foreach`, its first item is taken.
    pub task: String,
    /// Each has one value for each parameter, in the file's order.
    pub settings: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowText {
    /// YAML or JSON.
    pub text: String,
    /// The file's name, for messages and for the default `name`.
    pub file: Option<String>,
    /// Values for `params`.
    #[serde(default)]
    pub set: BTreeMap<String, String>,
    /// The text of each file that it `use`s, by its path from the workflow's folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
}

/// A run of one task, as `exec` starts it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SingleCommand {
    /// With `task`, this makes the default kind, as a workflow's name does.
    pub name: String,
    pub task: String,
    pub argv: Vec<OsText>,
    pub kind: Option<String>,
    #[serde(default)]
    pub inputs: Vec<String>,
    /// A fixed size. Without it, memory is learned.
    pub memory_bytes: Option<Bytes>,
    pub cpus: Option<Cpus>,
    /// `false` leaves its JVMs alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvm: Option<bool>,
}

/// How a run stands among others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Queueing {
    /// Overrides the workflow's own. From -10 to 10, and above 0 only for an admin.
    pub priority: Option<i8>,
    /// As `overlap: false` in the workflow.
    pub no_overlap: bool,
    /// The id of a booking of the caller's. The run waits for it to open, and then has its room.
    pub booking: Option<String>,
}

/// The most that a run's attempts may take together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    pub memory_bytes: Option<Bytes>,
    pub cpus: Option<Cpus>,
}

/// A request to run again what did not succeed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// Replaces the environment that the run was started with. Only the run's owner may give it.
    pub caller: Option<Caller>,
    /// Each that is given replaces the run's own.
    #[serde(default)]
    pub bounds: Bounds,
}

/// This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl RunState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Waiting,
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
}

impl TaskState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Queued | Self::Running)
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How many of a run's tasks are in each state. A group counts as one task until it is expanded, and then as none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub total: u64,
    pub waiting: u64,
    pub queued: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub skipped: u64,
}

impl Counts {
    pub fn of(&mut self, state: TaskState) -> &mut u64 {
        match state {
            TaskState::Waiting => &mut self.waiting,
            TaskState::Queued => &mut self.queued,
            TaskState::Running => &mut self.running,
            TaskState::Succeeded => &mut self.succeeded,
            TaskState::Failed => &mut self.failed,
            TaskState::Cancelled => &mut self.cancelled,
            TaskState::Skipped => &mut self.skipped,
        }
    }

    pub fn ended(&self) -> u64 {
        self.succeeded + self.failed + self.cancelled + self.skipped
    }
}

/// A run's summary, and its tasks where they were asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: RunId,
    pub name: String,
    pub state: RunState,
    /// Why it failed or was cancelled.
    pub reason: Option<String>,
    pub owner: String,
    pub policy: Policy,
    pub bounds: Bounds,
    pub priority: i8,
    pub booking: Option<String>,
    pub submitted_at: Time,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    /// Null once it has ended, and while too little is known of its tasks' durations.
    pub finish_estimate: Option<FinishEstimate>,
    pub counts: Counts,
    /// By its running attempts, now.
    pub used_bytes: Bytes,
    pub reserved_bytes: Bytes,
    /// Things to know, such as a task that no node is large enough for.
    pub notices: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<IndexMap<String, Task>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub name: String,
    pub kind: String,
    pub state: TaskState,
    /// Why it is in this state, where that is not plain.
    pub reason: Option<String>,
    /// The task that it was expanded from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// For a group that has been expanded, which has no attempts: how many members it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<u64>,
    /// Under `resume`: the earlier run whose success stands for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<RunId>,
    /// Under `resume`: why no earlier success stands for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_because: Option<String>,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub node: NodeName,
    /// Null while it runs.
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub reason: Option<String>,
    pub enforcement: Enforcement,
    /// The reservation at its start.
    pub reserved_bytes: Bytes,
    /// Where that came from.
    #[serde(default)]
    pub basis: Basis,
    /// Null while it runs, and when it could not be measured.
    pub peak_bytes: Option<Bytes>,
    pub cpu_time_s: Option<f64>,
    /// If it ran a JVM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvm: Option<JvmUsage>,
    /// Of a `spark` task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spark: Option<SparkUsage>,
    /// Of a `pipe`, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// Under the stage policies, counted from 1.
    pub stage: Option<u32>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    /// The end of the log, if it did not succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_tail: Option<String>,
    /// Things to know, such as where files were set aside and which processes were killed at its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

/// One command of a `pipe`, in one attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    /// `cancelled` where it was ended because another step failed.
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub reserved_bytes: Bytes,
    pub peak_bytes: Option<Bytes>,
    pub cpu_time_s: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunPage {
    /// Newest first.
    pub runs: Vec<Run>,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskPage {
    /// In the workflow's order.
    pub tasks: Vec<Task>,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

/// What is happening in a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub run: Run,
    /// The running attempts that have reserved most.
    pub running: Vec<RunningAttempt>,
    /// Oldest first. Only recent changes are kept, in memory.
    pub changes: Vec<Change>,
    /// Pass it as `after` to get only later changes.
    pub next: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunningAttempt {
    pub task: String,
    pub node: NodeName,
    pub used_bytes: Bytes,
    pub reserved_bytes: Bytes,
    pub elapsed_s: f64,
}

/// An attempt started or ended, or a task ended without one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub task: String,
    pub state: TaskState,
    pub reason: Option<String>,
    /// Under `resume`, at the start of an attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_because: Option<String>,
    pub attempt: Option<Attempt>,
}
