//! The JSON of runs, their tasks and their attempts.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cpus::CpuBasis;
use super::pauses::Pause;
use super::submissions::Bounds;
use crate::attempt::{Enforcement, Outcome};
use crate::ids::{NodeName, RunId};
use crate::jvm::JvmUsage;
use crate::sizing::is_default;
use crate::spark::SparkUsage;
use crate::units::{Bytes, Cpus, Time};
use crate::wording::paused_in_words;
use crate::workflow::Policy;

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
    /// Why the run failed or was cancelled.
    pub reason: Option<String>,
    pub owner: String,
    pub policy: Policy,
    pub bounds: Bounds,
    pub priority: i8,
    pub booking: Option<String>,
    /// Present for a run that was opened for jobs. It is true while the run takes more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<bool>,
    pub submitted_at: Time,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    /// Null once the run has ended, and while too little is known of its tasks' durations.
    pub finish_estimate: Option<FinishEstimate>,
    pub counts: Counts,
    /// How many of the running tasks are paused, waiting for memory.
    #[serde(default)]
    pub paused: u64,
    /// The memory that the run's attempts are using at present.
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
    /// Why the task is in this state, where that is not obvious.
    pub reason: Option<String>,
    /// The group that this task was expanded from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The number of members, if this is a group that has been expanded. A group has no attempts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<u64>,
    /// The earlier run whose success `resume` has reused for this task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<RunId>,
    /// Why `resume` could not reuse an earlier success for this task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_because: Option<String>,
    pub attempts: Vec<Attempt>,
}

impl Task {
    /// Says how a lack of memory has delayed the task, if it has.
    pub fn delays_in_words(&self) -> Option<String> {
        let paused = paused_in_words(self.attempts.iter().map(|attempt| attempt.paused_s).sum());
        let has_given_way = self.attempts.iter().any(|attempt| attempt.outcome == Some(Outcome::GaveWay));
        let mut retried = self.attempts.iter().rev().skip(1);
        let killed = retried.find(|attempt| attempt.outcome == Some(Outcome::OutOfMemory));
        let delays = [
            paused.map(|time| format!("was paused for {time}")),
            has_given_way.then(|| "gave way once".into()),
            killed.and_then(|attempt| attempt.reason.as_ref()).map(|reason| format!("was retried: {reason}")),
        ];
        delays.into_iter().flatten().reduce(|earlier, next| format!("{earlier}, and {next}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub node: NodeName,
    /// Null while the attempt runs.
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub reason: Option<String>,
    pub enforcement: Enforcement,
    /// The reservation at the attempt's start.
    pub reserved_bytes: Bytes,
    /// Where the size of the reservation came from.
    #[serde(default)]
    pub basis: Basis,
    /// The cpus that the attempt counts as, and where that figure came from. Absent if an earlier release started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus_basis: Option<CpuBasis>,
    /// Null while the attempt runs, and if the peak could not be measured.
    pub peak_bytes: Option<Bytes>,
    pub cpu_time_s: Option<f64>,
    /// Present if the attempt ran a JVM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvm: Option<JvmUsage>,
    /// Present for a `spark` task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spark: Option<SparkUsage>,
    /// The steps of a `pipe`, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// The attempt's stage, counted from 1. Null under `flow`.
    pub stage: Option<u32>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    /// How long the attempt has been paused in all, waiting for memory. Absent if it has never been.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused_s: f64,
    /// How often the attempt has been paused. Absent if it has never been.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pauses: u32,
    /// Present while the attempt is paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// The end of the log, if the attempt did not succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_tail: Option<String>,
    /// Things to know, such as where files were set aside and which processes were killed at its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

/// One command of a `pipe`, in one attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    /// This is `cancelled` if the step was ended because another step failed.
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
    /// Some of the running attempts: those that are paused, and then those that have reserved most.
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
    /// Present while the attempt is paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

/// An attempt started or ended, or a task ended without one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub task: String,
    pub state: TaskState,
    pub reason: Option<String>,
    /// At the start of an attempt, why `resume` could not reuse an earlier success.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_because: Option<String>,
    pub attempt: Option<Attempt>,
}

/// When a live run should end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FinishEstimate {
    /// The median: the run is as likely to end before this time as after it.
    pub expected_at: Time,
    /// The run ends by this time nine times in ten.
    pub likely_by: Time,
}

/// Where a reservation's size came from. This list may grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    #[default]
    Fixed,
    History,
    FirstGuess,
    FairShare,
    FirstOfKind,
    Outgrown,
    Samples,
    Minimum,
    Request,
    GaveWay,
    Namesake,
    Pipeline,
    Siblings,
}

impl Basis {
    /// Whether the size was taken from other kinds, or from tasks that have not ended, in place of a first guess.
    pub fn is_borrowed(self) -> bool {
        matches!(self, Self::Namesake | Self::Pipeline | Self::Siblings)
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fixed => "the fixed size in its file",
            Self::History => "learned from the history of its kind",
            Self::FirstGuess => "the `start` in its file, since its kind has no history",
            Self::FairShare => "a fair share of a node for its cpus, since its kind has no history",
            Self::FirstOfKind => "a quarter above what the first tasks of its kind are using",
            Self::Samples => "extrapolated from runs on samples of its input, since its kind has no history",
            Self::Minimum => "the `min` in its file, since it would otherwise get less",
            Self::Request => "the job's request, since its kind has no history or it may not be restarted",
            Self::Namesake => {
                "borrowed from a step of the same name elsewhere, since its kind has no history"
            }
            Self::Pipeline => "borrowed from the other kinds of its pipeline, since its kind has no history",
            Self::Siblings => {
                "less than its request, since the running tasks of its kind steadily use far less"
            }
            Self::Outgrown => "more than an earlier attempt ran out of",
            Self::GaveWay => "more than an earlier attempt had reached when it gave way",
        })
    }
}
