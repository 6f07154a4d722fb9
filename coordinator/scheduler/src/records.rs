//! What the scheduler asks to have stored, and is restored from. These types are the store's format.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use highwater_common::api::{self, Bounds, Counts, RunState, TaskState};
use highwater_common::curve::Curve;
use highwater_common::history::{Kind, Observation};
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{Cap, FileFacts, Group, Mentions, Offer};
use highwater_common::units::{Bytes, Time, duration};
use highwater_common::workflow::{Expansion, Policy, TaskView, Workflow};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use crate::amount::Amount;
pub use crate::health::Health;

#[derive(Clone, Debug)]
pub enum Record {
    Run(Box<RunRecord>),
    Task(RunId, TaskId, TaskRecord),
    Expansion(RunId, Box<Expansion>),
    Attempt(Box<AttemptRecord>),
    /// An attempt that a node declined, which leaves no trace.
    NoAttempt(AttemptId),
    Node(Box<NodeRecord>),
    /// A node that is gone for good.
    NoNode(NodeName),
    Observation(Kind, Box<Observation>),
    Booking(Box<api::Booking>),
    /// A booking that has ended or was cancelled, by its id.
    NoBooking(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: RunId,
    pub name: String,
    pub owner: String,
    /// The user that its tasks run as. `None` leaves that to each node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub policy: Policy,
    pub bounds: Bounds,
    pub fail_fast: bool,
    /// Tasks that earlier runs have done are left out.
    #[serde(default)]
    pub resume: bool,
    /// The node that has its scratch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch: Option<NodeName>,
    #[serde(default)]
    pub priority: i8,
    #[serde(default)]
    pub no_overlap: bool,
    #[serde(default)]
    pub booking: Option<String>,
    /// When it was submitted, or last retried.
    #[serde(default)]
    pub queued_at: Time,
    pub workdir: Option<PathBuf>,
    /// `None` in a run that was stored by a version which did not note it.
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
        }
    }

    /// Makes a run that has ended ready for `retry`.
    pub fn reopen(&mut self, workflow: &Workflow, now: Time) {
        (self.state, self.queued_at) = (RunState::Queued, now);
        (self.reason, self.stop, self.ended_at) = (None, None, None);
        self.deadline = workflow.timeout.map(|timeout| now + timeout);
        self.notices.clear();
    }

    /// The summary, as far as it is stored.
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
            finish_estimate: None,
            submitted_at: self.submitted_at,
            started_at: self.started_at,
            ended_at: self.ended_at,
            counts: self.counts,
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
    /// Each task has that of its node's agent.
    Agent,
    /// The store keeps that of the command which started the run.
    Caller,
    /// The caller is a local `exec`, which also lends the task its open files.
    AttachedCaller,
}

/// Why a run ends early. A later kind overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Tasks with `when: failure` or `always` still run.
    FailFast,
    TimedOut,
    Cancelled,
}

/// A task has none until something happens to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub state: TaskState,
    pub reason: Option<String>,
    /// It failed, or did not run because something else did.
    pub by_failure: bool,
    pub attempts: u32,
    /// The attempts that have counted against `retries`.
    pub failures: u32,
    pub losses: u32,
    /// The end of its `retry_delay`.
    pub not_before: Option<Time>,
    /// Few tasks have any, and a queue may hold a million records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setbacks: Option<Box<Setbacks>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Box<Proof>>,
    /// Under `resume`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_because: Option<Box<str>>,
    /// For a group or a skipped task: its [`Upstream`], which it passes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Upstream>,
    /// Where it last started, if it shares files with other tasks in a run without a `workdir`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Box<Home>>,
}

/// The node whose own folder has a task's files. Another agent under the same name has another folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    pub node: NodeName,
    pub agent: Uuid,
}

/// What a task's earlier attempts have left for the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setbacks {
    /// The nodes on which it has failed, and when it last did. The latest is first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_on: Vec<(NodeName, Time)>,
    /// For a task with checkpoints: the seconds that its earlier attempts ran for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_done: Option<f64>,
    /// The largest cap that it has outgrown.
    pub exceeded: Option<Bytes>,
    /// The size of a heap that it set itself, and ran out of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_heap: Option<Bytes>,
    /// It has failed with an error or a status which says that it had too little memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_said_too_little: bool,
    /// The JVMs that it was seen to run at once, when it ran out of memory with heaps for another number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvms_at_once: Option<u32>,
    /// As `exceeded`, for each step of a `pipe`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps_exceeded: Vec<Option<Bytes>>,
    #[serde(default, skip_serializing_if = "ExecutorTries::is_empty")]
    pub executors: ExecutorTries,
}

/// What the attempts at a `spark` task have shown of its executors' size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorTries {
    /// The largest heap that one ran out of.
    pub exceeded: Option<Bytes>,
    /// The smallest that no worker granted.
    pub refused: Option<Bytes>,
}

impl ExecutorTries {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The parent of a task whose result is the newest, and the time of that.
pub type Upstream = (Time, TaskId);

/// A success, as a later run needs to know it to do without the task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// In which it really ran, and when it ended.
    pub run: RunId,
    pub at: Time,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Option<FileFacts>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<FileFacts>,
    #[serde(default, skip_serializing_if = "Mentions::is_empty")]
    pub mentions: Mentions,
    /// For a sample: what it read, its peak, and its seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<(Bytes, Bytes, f64)>,
}

impl TaskRecord {
    /// What it means for a task to have no record.
    pub fn untouched(task: TaskView) -> Self {
        Self {
            state: if task.parents().is_empty() { TaskState::Queued } else { TaskState::Waiting },
            reason: None,
            by_failure: false,
            attempts: 0,
            failures: 0,
            losses: 0,
            not_before: None,
            setbacks: None,
            proof: None,
            runs_because: None,
            upstream: None,
            home: None,
        }
    }

    /// The record with which a task that did not succeed starts a `retry`.
    pub fn reopened(&self, task: TaskView) -> Self {
        let mut setbacks = self.setbacks.clone();
        if let Some(kept) = &mut setbacks {
            (kept.failed_on, kept.own_heap, kept.executors.refused) = (Vec::new(), None, None);
        }
        let home = self.home.clone();
        Self { attempts: self.attempts, upstream: self.upstream, setbacks, home, ..Self::untouched(task) }
    }

    pub fn setbacks(&self) -> &Setbacks {
        static NONE: LazyLock<Setbacks> = LazyLock::new(Setbacks::default);
        self.setbacks.as_deref().unwrap_or(&NONE)
    }

    pub fn setbacks_mut(&mut self) -> &mut Setbacks {
        self.setbacks.get_or_insert_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub id: AttemptId,
    pub shown: api::Attempt,
    pub cap: Cap,
    pub group: Group,
    /// What was claimed on the node at its start. Attempts with [`Cap::Shared`] have one claim between them.
    pub claim: Amount,
    pub threads: u64,
    #[serde(default, with = "duration::optional_seconds")]
    pub expected: Option<Duration>,
    pub log_length: u64,
    /// From its node's reports, so a brief attempt has none. It is stored when the attempt ends.
    #[serde(default, skip_serializing_if = "Curve::is_empty")]
    pub curve: Curve,
    /// The cap and the threads of each step of a `pipe`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<(Cap, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub name: NodeName,
    pub agent: Uuid,
    pub launcher: Uuid,
    pub offer: Offer,
    /// Whether a restarted coordinator has to wait for it.
    pub up: bool,
    /// It gets no new work.
    #[serde(default)]
    pub draining: bool,
    #[serde(default)]
    pub health: Health,
}
