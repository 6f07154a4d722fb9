//! How an attempt ended, as its node reports it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::datasets::MadeDataset;
use super::files::{FileFacts, Notice};
use crate::attempt::Outcome;
use crate::content::Placed;
use crate::ids::AttemptId;
use crate::jvm::JvmUsage;
use crate::shape::Shape;
use crate::sizing::{MemoryEvidence, is_default};
use crate::spark::Findings;
use crate::units::{Bytes, duration};

/// The longest end of a log that is sent with a result.
pub const LOG_TAIL_BYTES: usize = 2048;

/// Reports that an attempt has ended, and that none of its processes is left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub attempt: AttemptId,
    pub end: End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// The attempt never started, because its neighbours had used the memory that it was to have. This does not count
    /// against the task's retries.
    Declined,
    Ran(Box<AttemptResult>),
}

/// How an attempt went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResult {
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Why the attempt did not succeed, as a phrase such as `exited with status 3`.
    pub reason: Option<String>,
    /// The reservation that the attempt started with.
    pub reserved: Bytes,
    /// The peak is never zero. It is `None` if it could not be measured.
    pub peak: Option<Bytes>,
    /// The memory that the attempt needed, where its JVMs or its page cache make that differ from its peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub need: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvm: Option<JvmUsage>,
    /// What the event log of a `spark` task showed, if the task wrote such a log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spark: Option<Findings>,
    /// True if the attempt ran out of a JVM's heap, and did not reach its cap.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ran_out_of_heap: bool,
    #[serde(default, rename = "signs", skip_serializing_if = "is_default")]
    pub memory_evidence: MemoryEvidence,
    /// The attempt's cap when it ended, loans included. After an OOM kill, its need is above this.
    pub cap: Option<Bytes>,
    /// `None` for an attempt that was too brief to have a shape.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    /// The time from the start to the end, pauses included.
    #[serde(with = "duration::seconds")]
    pub duration: Duration,
    /// The time for which the attempt was paused, in all.
    #[serde(default, skip_serializing_if = "is_default", with = "duration::seconds")]
    pub paused: Duration,
    /// How often the attempt was paused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pauses: u32,
    #[serde(default, with = "duration::optional_seconds")]
    pub cpu_time: Option<Duration>,
    /// How long its threads were ready to run but waited for a cpu, in all. `None` if that was not measured.
    #[serde(default, with = "duration::optional_seconds", skip_serializing_if = "Option::is_none")]
    pub cpu_wait: Option<Duration>,
    /// The mean number of other attempts on the node while this attempt ran.
    pub co_running: f64,
    /// The total size of the task's inputs at the start, or `None` if it has no inputs.
    pub input_size: Option<Bytes>,
    /// The result of each step of a `pipe`, without files or logs. The step that made the pipe fail has the pipe's
    /// outcome, and the steps that were ended because of it are `cancelled`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<AttemptResult>,
    /// After a success, the facts of each of the task's outputs.
    pub outputs: Vec<FileFacts>,
    /// The files that the attempt's [`super::Publishing`] asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published: Vec<Placed>,
    /// After a success, the datasets that the attempt has made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub datasets: Vec<MadeDataset>,
    /// If the attempt did not succeed, an input that was changed, moved or removed while it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_input: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
    /// The length of the attempt's log, dropped parts included.
    pub log_length: u64,
    /// If the attempt did not succeed, the end of its log. The coordinator stores this, so it outlasts the node.
    pub log_tail: Option<String>,
}

impl AttemptResult {
    /// The first words of the reason when the node could not start an attempt, through no fault of the task.
    pub const NODE_TROUBLE: &str = "could not be started by its node";

    /// Returns the attempt's duration without its pauses.
    pub fn working_time(&self) -> Duration {
        self.duration.saturating_sub(self.paused)
    }

    pub fn is_node_trouble(&self) -> bool {
        self.outcome == Outcome::Lost
            && self.reason.as_ref().is_some_and(|reason| reason.starts_with(Self::NODE_TROUBLE))
    }

    /// Returns the input for lack of which the attempt could not start.
    pub fn missing_input(&self) -> Option<&str> {
        let reason = self.reason.as_deref().filter(|_| self.outcome == Outcome::Failed)?;
        reason.strip_prefix("could not start: its input ")?.strip_suffix(" is missing")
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
            memory_evidence: MemoryEvidence::default(),
            cap: None,
            shape: None,
            duration: Duration::ZERO,
            paused: Duration::ZERO,
            pauses: 0,
            cpu_time: None,
            cpu_wait: None,
            co_running: 0.0,
            input_size: None,
            steps: Vec::new(),
            outputs: Vec::new(),
            published: Vec::new(),
            datasets: Vec::new(),
            changed_input: None,
            notices: Vec::new(),
            log_length: 0,
            log_tail: None,
        }
    }
}
