//! What agents and the coordinator say to each other.
//!
//! An agent posts a [`Report`], and the answer is its [`Orders`]: all that it should be running. The
//! coordinator holds the answer back until it has news, a newer report arrives or a heartbeat is due.
//! Either message may be lost, repeated or overtaken by a later one.

mod files;
mod limits;
mod report;
mod wrap;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::attempt::Outcome;
use crate::ids::{AttemptId, RunId, TaskId};
use crate::jvm::JvmUsage;
use crate::sizing::{Signs, Sizing, is_default};
use crate::spark::Findings;
use crate::text::OsText;
use crate::units::{Bytes, duration};
use crate::workflow::{Checkpoint, Input, Listing, Secret, Source};

pub use files::*;
pub use limits::*;
pub use report::*;
pub use wrap::*;

/// POST a [`Report`]; the answer is [`Orders`].
pub const EXCHANGE_ROUTE: &str = "/api/v1/agent/exchange";
/// POST a [`LogChunk`]'s bytes, with its [`LogPosition`] as the query.
pub const LOG_ROUTE: &str = "/api/v1/agent/logs";
/// It rises when orders gain something that a node must not ignore. A node that is behind gets no new task.
pub const REVISION: u32 = 1;
/// The longest that the coordinator holds back an answer.
pub const LONGEST_POLL: Duration = Duration::from_secs(10);
/// The least that a learned attempt is capped at, and counted as, so that any program can start.
pub const LEARNED_FLOOR: Bytes = Bytes::mib(16);
/// The most of a log's end that travels with a result.
pub const LOG_TAIL_BYTES: usize = 2048;
/// The most of a log that travels at once.
pub const LOG_CHUNK_BYTES: usize = 1 << 20;

/// The end of an attempt. No process of it is left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub attempt: AttemptId,
    pub end: End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// Never started, because neighbours have used the memory that it was to have. It costs the task nothing.
    Declined,
    Ran(Box<AttemptResult>),
}

/// How an attempt went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResult {
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Why it did not succeed, as a phrase such as `exited with status 3`.
    pub reason: Option<String>,
    /// The reservation that it started with.
    pub reserved: Bytes,
    /// Never zero: `None` when it could not be measured.
    pub peak: Option<Bytes>,
    /// What it would have done with, where its JVMs or its page cache make that differ from its peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub need: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvm: Option<JvmUsage>,
    /// For a `spark` task that got as far as an event log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spark: Option<Findings>,
    /// What it ran out of was a JVM's heap, and not its cap.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ran_out_of_heap: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signs: Signs,
    /// Its own cap at the end, loans included. After an OOM kill, its need is above this.
    pub cap: Option<Bytes>,
    #[serde(with = "duration::seconds")]
    pub duration: Duration,
    #[serde(default, with = "duration::optional_seconds")]
    pub cpu_time: Option<Duration>,
    /// The mean number of other attempts on the node while it ran.
    pub co_running: f64,
    /// The total size of [`Launch::inputs`] at the start. `None` when there are none.
    pub input_size: Option<Bytes>,
    /// After a success, one for each of [`Launch::inputs`] as it was at the start. `None` where it was missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Option<FileFacts>>,
    /// One for each of [`Launch::pipe`], without files or logs. The step that made the whole fail has its outcome.
    /// Those that were only ended with it are `cancelled`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<AttemptResult>,
    /// After a success, one for each of [`Launch::outputs`].
    pub outputs: Vec<FileFacts>,
    /// After a success: what its command names, as that was at the start.
    #[serde(default, skip_serializing_if = "Mentions::is_empty")]
    pub mentions: Mentions,
    /// After anything but a success: an input that was changed, moved or removed while it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_input: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
    /// The length of its log, dropped parts included.
    pub log_length: u64,
    /// The end of the log of an attempt that did not succeed, which then outlasts the node.
    pub log_tail: Option<String>,
}

impl AttemptResult {
    /// How the reason starts where the node could not start an attempt, through no fault of the task.
    pub const NODE_TROUBLE: &str = "could not be started by its node";

    pub fn is_node_trouble(&self) -> bool {
        self.outcome == Outcome::Lost
            && self.reason.as_ref().is_some_and(|it| it.starts_with(Self::NODE_TROUBLE))
    }

    /// The result of an attempt of which nothing was measured.
    pub fn unmeasured(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            exit_code: None,
            signal: None,
            reason: Some(reason.into()),
            reserved: Bytes::ZERO,
            peak: None,
            need: None,
            jvm: None,
            spark: None,
            ran_out_of_heap: false,
            signs: Signs::default(),
            cap: None,
            duration: Duration::ZERO,
            cpu_time: None,
            co_running: 0.0,
            input_size: None,
            inputs: Vec::new(),
            steps: Vec::new(),
            outputs: Vec::new(),
            mentions: Mentions::default(),
            changed_input: None,
            notices: Vec::new(),
            log_length: 0,
            log_tail: None,
        }
    }
}

/// All that a node should be doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// Orders older than ones already applied must not start or stop anything.
    pub stamp: Stamp,
    /// Attempts that the agent has not yet reported. It starts those that it does not know.
    pub start: Vec<Launch>,
    /// Attempts that the agent has reported, which go on. One that it does not know is lost. A running
    /// attempt that is in neither `start` nor `keep` is ended, and reported as cancelled.
    pub keep: Vec<AttemptId>,
    /// Attempts to end. One that the agent does not know is reported as cancelled all the same.
    pub stop: Vec<AttemptId>,
    /// Those of `stop` that are first given time for a checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspend: Vec<AttemptId>,
    /// The seconds between checkpoints, for those of `start` and `keep` that are signalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checkpoints: Vec<(AttemptId, f64)>,
    /// Results that are on the coordinator's disk, which the agent may forget.
    pub acknowledged: Vec<AttemptId>,
    /// Questions to answer in [`Report::probed`]. They are asked again if no answer comes.
    pub probes: Vec<Probe>,
    /// The runs whose scratch the node keeps. That of any other run is removed, before anything starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scratch: Vec<RunId>,
    /// Parts of logs to send to [`LOG_ROUTE`].
    pub logs: Vec<LogRequest>,
    /// These orders carry only a stamp: report again, in its epoch and with every unacknowledged result.
    pub resend: bool,
}

/// Everything needed to start an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub attempt: AttemptId,
    pub task_name: String,
    /// The program is looked up on the task's own `PATH`. Empty only for a `pipe`, and for a plain [`Feed::Parts`].
    pub argv: Vec<OsText>,
    /// `argv` ends with shell text and the `$0` for that, and the paths of `inputs` are its positional parameters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passes_inputs: bool,
    /// For a `pipe`: its stdin is the first step's and its stdout the last's, and all share one sandbox.
    #[serde(default, skip_serializing_if = "Wrap::is_empty")]
    pub wrap: Wrap,
    /// Commands that start together, each reading what the one before writes. `reservation` is the sum of theirs,
    /// with their floors, and `cap` and `threads` do not apply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pipe: Vec<Step>,
    /// It uses its run's folder in memory, which has this reservation of its own from its first use on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    pub workdir: Workdir,
    /// The user to run as. `None` leaves that to the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// `None`: the agent's own environment, without its secrets, and its umask.
    pub caller: Option<Arc<Caller>>,
    /// Set on top of the caller's environment. Later entries win.
    pub env: Vec<(String, String)>,
    pub secrets: BTreeMap<String, Secret>,
    /// Relative to the working directory, like `outputs`.
    pub inputs: Vec<Input>,
    /// Whether a missing input, or a glob that matches nothing, fails the attempt before it starts.
    pub inputs_required: bool,
    /// A trailing `/` marks a directory.
    pub outputs: Vec<String>,
    /// Whether to size and watch its JVMs.
    pub jvm: bool,
    /// `None` for a task that neither reads nor writes any file that Highwater knows of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filing: Option<Box<Filing>>,
    /// The shell text and arguments in which to look for [`Mentions`]. Empty where the run cannot be resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command_texts: Vec<String>,
    pub reservation: Bytes,
    pub cap: Cap,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sizing: Sizing,
    pub group: Group,
    pub threads: u64,
    /// How many of each of the node's resources it has.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, u64>,
    #[serde(default, with = "duration::optional_seconds")]
    pub timeout: Option<Duration>,
    /// How long the processes have between TERM and KILL.
    #[serde(with = "duration::seconds")]
    pub grace: Duration,
}

/// One command of a `pipe`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub argv: Vec<OsText>,
    pub passes_inputs: bool,
    /// Set on top of [`Launch::env`].
    pub env: Vec<(String, String)>,
    pub reservation: Bytes,
    pub cap: Cap,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sizing: Sizing,
    pub threads: u64,
}

/// Where a task runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workdir {
    /// An absolute path, which must exist.
    At(PathBuf),
    /// This relative path, perhaps empty, in a folder that the agent makes for the run.
    Fresh(PathBuf),
}

/// What a run brings from the process that started it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Caller {
    /// Pairs of name and value.
    #[schema(value_type = Vec<Vec<OsText>>)]
    pub environment: Vec<(OsText, OsText)>,
    pub umask: u32,
    /// Only a local server gives these to tasks. Those of a cluster have their agent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<ProcessLimits>,
    /// For a local `exec`: the abstract Unix socket on which the caller hands over its open files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attach: Option<String>,
}

/// How an attempt's cap relates to its reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cap {
    /// Exactly the reservation.
    Fixed,
    /// At least the reservation and [`LEARNED_FLOOR`], plus loans of unreserved memory; never above `max`.
    Learned { max: Option<Bytes> },
    /// Under `full-parallel`: the group's cap is what is reserved, once, and its attempts compete for it.
    /// `max` is a fixed size or a ceiling that the user gave, which still holds.
    Shared { max: Option<Bytes> },
}

/// The cap between the node's and the attempt's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// With the attempt's run, this names the group. `None` under `flow`.
    pub stage: Option<u32>,
    /// `None` where only the node bounds the run. Always set for [`Cap::Shared`].
    pub cap: Option<Bytes>,
}

/// Asks for the facts of a task's files, and for the items of its `foreach`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub run: RunId,
    pub task: TaskId,
    pub workdir: Workdir,
    pub paths: Vec<Input>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Source>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filing: Option<Box<Filing>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reuse: Option<Box<ReuseCheck>>,
    /// As in [`Launch::user`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probed {
    pub run: RunId,
    pub task: TaskId,
    /// One for each path; `None` where it is missing.
    pub files: Vec<Option<FileFacts>>,
    /// One for each source, or a phrase such as `samples.csv has no column `bam``.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listings: Vec<Result<Listing, String>>,
    /// For a [`ReuseCheck`].
    #[serde(default, skip_serializing_if = "Mentions::is_empty")]
    pub mentions: Mentions,
    /// For a [`ReuseCheck`]: the params that the command or its scripts may read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub params: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
}

impl Probed {
    /// An answer that says nothing yet.
    pub fn to(probe: &Probe) -> Self {
        let (files, listings, mentions, params, notices) = Default::default();
        Self { run: probe.run, task: probe.task, files, listings, mentions, params, notices }
    }
}

/// Asks for part of an attempt's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogRequest {
    pub request: Uuid,
    pub attempt: AttemptId,
    /// Counts all that the attempt wrote, dropped parts too.
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    pub request: Uuid,
    /// Where the bytes start. It is past the offset asked for where part of the log was dropped.
    pub offset: u64,
}

/// Up to [`LOG_CHUNK_BYTES`] of a log. It is empty at the present end, and where there is no log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogChunk {
    pub position: LogPosition,
    pub bytes: Vec<u8>,
}
