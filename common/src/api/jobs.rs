//! The JSON of open runs, which a client adds jobs to while they run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::runs::{Attempt, RunState, TaskState};
use crate::ids::RunId;
use crate::sizing::is_default;
use crate::text::OsText;
use crate::units::{Bytes, Cpus, Time};
pub use crate::workflow::{Milestone, Throttle};

/// One command for an open run. Relative paths start at the job's `workdir`, and no text has placeholders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// Unique in the run. The default is `RULE[NUMBER]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The engine's rule or process. The job's kind is its owner's PIPELINE/RULE.
    pub rule: String,
    /// Replaces the kind that the rule gives, like `kind` in a workflow file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub argv: Vec<OsText>,
    /// An absolute path, or a path from the run's `workdir`, which is also the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// These variables are set on top of the environment of the run's caller.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, OsText>,
    /// Makes `env` the whole environment, but for Highwater's own variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clear_env: bool,
    /// Files and folders whose sizes a node measures. Those that are missing are ignored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// The size of the job's inputs, if the client knows it. Nothing is then measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_bytes: Option<Bytes>,
    /// Other numbers that the job's memory may depend on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub features: BTreeMap<String, f64>,
    /// The engine's request. It is the first guess while the kind has no history, and is never a cap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_bytes: Option<Bytes>,
    /// The job may size itself from its request, so after running out of memory it gets at least that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub knows_request: bool,
    /// The job reserves at least its request, whatever has been learned. That suits one whose restart could do harm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserves_request: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    /// With `false`, or with `clear_env`, `cpus` does not set `OMP_NUM_THREADS` and the other thread variables.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub thread_variables: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_s: Option<f64>,
    /// A file to read. Without it, the job's stdin is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// A file for the job's stdout. Without it, that goes to Highwater's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout: Option<String>,
    /// A file for the job's stderr, which may be the same as `stdout`. Without it, that goes to Highwater's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// Adds to the files of `stdout` and `stderr`. Otherwise each attempt empties them first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub append: bool,
    /// Files and folders that are removed before every attempt but the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove_before_restart: Vec<String>,
    /// With `false`, the job reserves at least its request, and starts only once.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub restart: bool,
    /// The job waits until all of these hold, and is skipped once one of them never can.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<After>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throttle: Option<Throttle>,
    /// Texts that are stored with the job, and given back in its status.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

fn yes() -> bool {
    true
}

impl Default for Job {
    fn default() -> Self {
        Self {
            name: None,
            rule: String::new(),
            kind: None,
            argv: Vec::new(),
            workdir: None,
            env: BTreeMap::new(),
            clear_env: false,
            inputs: Vec::new(),
            input_bytes: None,
            features: BTreeMap::new(),
            request_bytes: None,
            knows_request: false,
            reserves_request: false,
            cpus: None,
            thread_variables: true,
            resources: BTreeMap::new(),
            timeout_s: None,
            stdin: None,
            stdout: None,
            stderr: None,
            append: false,
            remove_before_restart: Vec::new(),
            restart: true,
            after: Vec::new(),
            throttle: None,
            labels: BTreeMap::new(),
        }
    }
}

/// A condition on an earlier job of the same run or request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct After {
    /// The earlier job's name.
    pub job: String,
    #[serde(default)]
    pub when: Milestone,
}

/// A request to add jobs to an open run. All of them are added, or none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJobs {
    pub jobs: Vec<Job>,
}

/// The jobs of a request, in its order. They are on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AddedJobs {
    pub jobs: Vec<AddedJob>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AddedJob {
    pub name: String,
    /// Numbers count from 1 in each run.
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    pub name: String,
    pub number: u32,
    pub rule: String,
    pub state: TaskState,
    /// Why the job is in this state, where that is not obvious.
    pub reason: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub request_bytes: Option<Bytes>,
    pub cpus: Cpus,
    pub submitted_at: Time,
    /// How many attempts the job has had.
    pub attempts: u32,
    pub last_attempt: Option<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobPage {
    pub jobs: Vec<JobStatus>,
    /// Pass it as `after` to get the jobs that follow. A page without jobs has it too.
    pub next: String,
    /// This shows that the run has ended only on a page that no job follows.
    pub run_state: RunState,
}

/// A request to end some jobs of an open run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelJobs {
    /// The names of the jobs. Those that have ended stay as they are.
    pub jobs: Vec<String>,
}

/// A request that an open run take no more jobs, and end when its jobs have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Close {
    /// The engine's own verdict. Without it, the run fails if one of its jobs has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Failed,
}

/// The memory that a run's jobs requested, reserved and used, over the attempts that have ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub total: UsageFigures,
    /// The rules that requested or reserved most come first.
    pub rules: Vec<RuleUsage>,
    /// The same, as a few lines for a person.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RuleUsage {
    pub rule: String,
    #[serde(flatten)]
    pub figures: UsageFigures,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageFigures {
    /// The jobs that have had an attempt.
    pub jobs: u64,
    /// How many of those jobs had a request.
    pub jobs_with_request: u64,
    /// The attempts after the first of each job.
    pub restarts: u64,
    /// How many attempts gave way, so that others had the memory to go on.
    #[serde(default)]
    pub gave_way: u64,
    /// How long the attempts were paused in all, waiting for memory.
    #[serde(default)]
    pub paused_s: f64,
    /// Each job's request, times the length of its last attempt without its pauses.
    pub requested_byte_s: f64,
    /// Each attempt's reservation, or its peak if that was higher, times its length.
    pub reserved_byte_s: f64,
    /// Each attempt's peak, times its length.
    pub used_byte_s: f64,
    /// What was requested less what was reserved, over the jobs that had a request. It is negative if they asked for
    /// too little.
    pub saved_byte_s: f64,
    pub largest_request_bytes: Option<Bytes>,
    pub largest_peak_bytes: Option<Bytes>,
    /// The jobs whose peak was above their request.
    pub jobs_over_request: u64,
}

/// Where a client finds the coordinator. `highwater address` and `highwater jobs open` print it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    pub url: String,
    pub token_file: PathBuf,
    /// The certificates to trust, if not the system's.
    pub ca_file: Option<PathBuf>,
    /// True for the local server.
    pub local: bool,
}
