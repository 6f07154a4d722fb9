//! Where one job stands, in Slurm's terms. Pure.

use std::time::Duration;

use highwater_common::api::{JobStatus, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::units::{Bytes, Time, duration};
use serde::{Deserialize, Serialize};

use crate::shims::engines::Ending;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    NodeFail,
}

/// The long and short names of Slurm's states that no job has here.
const OTHER_STATES: [(&str, &str); 16] = [
    ("SUSPENDED", "S"),
    ("PREEMPTED", "PR"),
    ("BOOT_FAIL", "BF"),
    ("DEADLINE", "DL"),
    ("COMPLETING", "CG"),
    ("CONFIGURING", "CF"),
    ("RESIZING", "RS"),
    ("RESV_DEL_HOLD", "RD"),
    ("REQUEUED", "RQ"),
    ("REQUEUE_FED", "RF"),
    ("REQUEUE_HOLD", "RH"),
    ("REVOKED", "RV"),
    ("SIGNALING", "SI"),
    ("SPECIAL_EXIT", "SE"),
    ("STAGE_OUT", "SO"),
    ("STOPPED", "ST"),
];

impl State {
    pub const ALL: [Self; 8] = [
        Self::Pending,
        Self::Running,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Timeout,
        Self::OutOfMemory,
        Self::NodeFail,
    ];

    /// Returns the long name and the short one.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Pending => ("PENDING", "PD"),
            Self::Running => ("RUNNING", "R"),
            Self::Completed => ("COMPLETED", "CD"),
            Self::Failed => ("FAILED", "F"),
            Self::Cancelled => ("CANCELLED", "CA"),
            Self::Timeout => ("TIMEOUT", "TO"),
            Self::OutOfMemory => ("OUT_OF_MEMORY", "OOM"),
            Self::NodeFail => ("NODE_FAIL", "NF"),
        }
    }

    /// Returns the states that these names select, or else the first name that Slurm does not have.
    pub fn select<'a>(names: &[&'a str]) -> Result<Vec<Self>, &'a str> {
        let mut selected = Vec::new();
        for name in names {
            let is_named =
                |(long, short): (&str, &str)| [long, short].iter().any(|it| name.eq_ignore_ascii_case(it));
            match Self::ALL.into_iter().find(|state| is_named(state.names())) {
                Some(state) => selected.push(state),
                None if name.eq_ignore_ascii_case("all") => selected.extend(Self::ALL),
                None if OTHER_STATES.into_iter().any(is_named) => {}
                None => return Err(name),
            }
        }
        Ok(selected)
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// The times and figures are those of the job's last attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub state: State,
    /// Slurm's word for why the job is pending or has failed, such as `Dependency`.
    pub reason: Option<String>,
    /// Highwater's own words on why the job has ended as it did.
    pub explanation: Option<String>,
    pub node: Option<String>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub peak: Option<Bytes>,
    pub cpu_time: Duration,
    pub restarts: u32,
}

impl Standing {
    pub fn pending(reason: &str) -> Self {
        Self { reason: Some(reason.into()), ..Self::default() }
    }

    /// For a job that has ended without an attempt.
    pub fn never_ran(state: State, reason: Option<&str>, explanation: Option<String>, now: Time) -> Self {
        Self { state, reason: reason.map(String::from), explanation, ended_at: Some(now), ..Self::default() }
    }

    pub fn never_satisfied(now: Time) -> Self {
        Self::never_ran(State::Cancelled, Some("DependencyNeverSatisfied"), None, now)
    }

    pub fn of(status: &JobStatus, now: Time) -> Self {
        let last = status.last_attempt.as_ref();
        let has_exited = last.is_some_and(|last| last.exit_code.is_some());
        let (state, reason) = match (status.state, last.and_then(|last| last.outcome)) {
            (TaskState::Skipped, _) => return Self::never_satisfied(now),
            (TaskState::Waiting, _) if last.is_none() => return Self::pending("Dependency"),
            (TaskState::Queued, _) if last.is_none() => return Self::pending("Resources"),
            // Nextflow would give up on a job that went back to pending between two attempts.
            (TaskState::Waiting | TaskState::Queued | TaskState::Running, _) => (State::Running, None),
            (TaskState::Succeeded, _) => (State::Completed, None),
            (TaskState::Cancelled, _) => (State::Cancelled, None),
            // Giving way is a job's end only if the job could not start again, and then a lack of memory has ended it.
            (TaskState::Failed, Some(Outcome::OutOfMemory | Outcome::GaveWay)) => {
                (State::OutOfMemory, Some("OutOfMemory"))
            }
            (TaskState::Failed, Some(Outcome::TimedOut)) => (State::Timeout, Some("TimeLimit")),
            (TaskState::Failed, Some(Outcome::Lost)) => (State::NodeFail, Some("NodeDown")),
            (TaskState::Failed, _) if has_exited => (State::Failed, Some("NonZeroExitCode")),
            (TaskState::Failed, _) => (State::Failed, Some("JobLaunchFailure")),
        };
        let ended = last.filter(|_| state.has_ended());
        Self {
            state,
            reason: reason.map(String::from),
            explanation: status.reason.clone().filter(|_| state.has_ended()),
            node: last.map(|last| last.node.to_string()),
            started_at: last.map(|last| last.started_at),
            ended_at: state.has_ended().then(|| ended.and_then(|last| last.ended_at).unwrap_or(now)),
            exit_code: ended.and_then(|last| last.exit_code),
            signal: ended.and_then(|last| last.signal),
            peak: ended.and_then(|last| last.peak_bytes),
            cpu_time: ended.and_then(|last| last.cpu_time_s).map(duration::from_seconds).unwrap_or_default(),
            restarts: status.attempts.saturating_sub(1),
        }
    }

    pub fn elapsed(&self, now: Time) -> Duration {
        // Slurm counts in whole seconds, so the difference is taken between those.
        let seconds = |time: Time| (time - Time::EPOCH).as_secs();
        let end = seconds(self.ended_at.unwrap_or(now));
        Duration::from_secs(self.started_at.map_or(0, |start| end.saturating_sub(seconds(start))))
    }

    /// For a job that has ended.
    pub fn ending(&self) -> Ending {
        match (self.state, self.exit_code, self.signal) {
            (State::Completed, ..) => Ending::Exited(0),
            (State::Failed, Some(code @ 1..), _) => Ending::Exited(code),
            (State::Failed, _, Some(signal)) => Ending::Killed(signal),
            (State::OutOfMemory, ..) => Ending::Killed(libc::SIGKILL),
            (State::Cancelled, ..) => Ending::Killed(libc::SIGTERM),
            (State::Timeout, ..) => Ending::TimedOut,
            _ => Ending::Gone,
        }
    }

    /// Returns the status and the signal that Slurm shows as `ExitCode`, for the job as a whole.
    pub fn exit(&self) -> (i32, i32) {
        match (self.state, self.ending()) {
            (State::OutOfMemory, _) => (0, 125),
            (State::Failed, Ending::Exited(code)) => (code, 0),
            (State::Failed, Ending::Killed(signal)) => (0, signal),
            (State::Failed, _) => (0, 53),
            _ => (0, 0),
        }
    }
}
