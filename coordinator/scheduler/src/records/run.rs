//! The stored state of a run.

use std::path::PathBuf;
use std::time::Duration;

use highwater_common::api::{self, Bounds, Counts, Open, RunState, Verdict};
use highwater_common::ids::{NodeName, RunId};
use highwater_common::units::{Bytes, Time, duration};
use highwater_common::workflow::{Policy, Workflow};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: RunId,
    pub name: String,
    pub owner: String,
    /// The user that its tasks run as. With `None`, each node decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub policy: Policy,
    pub bounds: Bounds,
    pub fail_fast: bool,
    /// Whether tasks that earlier runs have done are left out.
    #[serde(default)]
    pub resume: bool,
    /// If there are any targets, only what they need runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<String>,
    /// The tasks that run even if they could be reused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forced: Vec<String>,
    /// Whether the run's successes are listed in its project. Those of a run in format 1 are in its tasks' records.
    #[serde(default)]
    pub lists_successes: bool,
    /// Whether nodes hash the run's outputs, if it has no `workdir`. A run that was stored without this has no hashes,
    /// so all its tasks that share files stay on one node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hashes_outputs: bool,
    /// Why the run cannot go on: its survey has failed, or the items of a group have changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// The node that has the run's scratch folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch: Option<NodeName>,
    #[serde(default)]
    pub priority: i8,
    #[serde(default)]
    pub no_overlap: bool,
    #[serde(default)]
    pub booking: Option<String>,
    /// When the run was submitted, or last retried.
    #[serde(default)]
    pub queued_at: Time,
    pub workdir: Option<PathBuf>,
    /// Records written by the first release lack this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentSource>,
    pub state: RunState,
    pub reason: Option<String>,
    /// Set once the run has been told to end early.
    pub stop: Option<Stop>,
    pub submitted_at: Time,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub deadline: Option<Time>,
    pub counts: Counts,
    /// How many stages have ended.
    pub stages_ended: u32,
    pub notices: Vec<String>,
    /// How far the workflow's `on_end` has got, once the last task has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_end: Option<OnEnd>,
    /// In a run that has an `on_end` but no `workdir`: the node of the last attempt that ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_node: Option<NodeName>,
    /// For an end run: the run whose `on_end` it carries out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reports_on: Option<RunId>,
    /// Present for a run that was opened for jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<OpenRecord>,
}

/// What an open run was opened with, and how it has been closed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenRecord {
    #[serde(with = "duration::optional_seconds")]
    pub lease: Option<Duration>,
    #[serde(with = "duration::optional_seconds")]
    pub idle: Option<Duration>,
    pub is_closed: bool,
    pub verdict: Option<Verdict>,
    /// Whether the run was cancelled because its lease had run out.
    pub is_abandoned: bool,
}

impl From<&Open> for OpenRecord {
    fn from(open: &Open) -> Self {
        let (lease, idle) =
            (open.lease_s.map(duration::from_seconds), open.idle_s.map(duration::from_seconds));
        Self { lease, idle, ..Self::default() }
    }
}

impl RunRecord {
    /// A run of the workflow under its own policy, with no bounds and no directory.
    pub fn new(id: RunId, workflow: &Workflow, owner: &str, now: Time) -> Self {
        Self {
            id,
            name: workflow.name.clone(),
            owner: owner.into(),
            user: None,
            policy: workflow.policy,
            bounds: Bounds::default(),
            fail_fast: false,
            resume: false,
            targets: Vec::new(),
            forced: Vec::new(),
            lists_successes: true,
            hashes_outputs: true,
            refusal: None,
            scratch: None,
            priority: workflow.priority,
            no_overlap: workflow.no_overlap,
            booking: None,
            queued_at: now,
            workdir: None,
            environment: None,
            state: RunState::Queued,
            reason: None,
            stop: None,
            submitted_at: now,
            started_at: None,
            ended_at: None,
            deadline: workflow.timeout.map(|timeout| now + timeout),
            counts: Counts::default(),
            stages_ended: 0,
            notices: Vec::new(),
            on_end: None,
            last_node: None,
            reports_on: None,
            open: None,
        }
    }

    /// Whether the run's files can travel between nodes.
    pub fn moves_files(&self) -> bool {
        self.hashes_outputs && self.workdir.is_none() && self.open.is_none()
    }

    pub fn takes_jobs(&self) -> bool {
        self.stop.is_none() && self.open.as_ref().is_some_and(|open| !open.is_closed)
    }

    /// Makes a run that has ended ready for `retry`.
    pub fn reopen(&mut self, workflow: &Workflow, now: Time) {
        self.state = RunState::Queued;
        self.queued_at = now;
        self.reason = None;
        self.stop = None;
        self.on_end = None;
        self.refusal = None;
        self.ended_at = None;
        self.deadline = workflow.timeout.map(|timeout| now + timeout);
        self.notices.clear();
    }

    /// Returns the run's summary, without the figures that only the live scheduler has.
    pub fn view(&self) -> api::Run {
        api::Run {
            id: self.id,
            name: self.name.clone(),
            state: self.state,
            reason: self.reason.clone(),
            owner: self.owner.clone(),
            policy: self.policy,
            bounds: self.bounds,
            priority: self.priority,
            booking: self.booking.clone(),
            open: self.open.as_ref().map(|_| self.takes_jobs()),
            finish_estimate: None,
            submitted_at: self.submitted_at,
            started_at: self.started_at,
            ended_at: self.ended_at,
            counts: self.counts,
            paused: 0,
            used_bytes: Bytes::ZERO,
            reserved_bytes: Bytes::ZERO,
            notices: self.notices.clone(),
            tasks: None,
        }
    }
}

/// Where the tasks of a run get their environment, in a retry too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvironmentSource {
    /// Each task inherits the environment of its node's agent.
    Agent,
    /// Each task gets the environment of the command that started the run, which the store keeps.
    Caller,
    /// The caller is a local `exec`, which also lends the task its open files.
    AttachedCaller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnEnd {
    /// The run waits for this end run.
    Running(RunId),
    Done,
}

/// Why a run ends early. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Tasks with `when: failure` or `always` still run.
    FailFast,
    TimedOut,
    Cancelled,
}
