//! What an agent is told when it starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use highwater_common::ids::NodeName;
use highwater_common::link::Allocation;
use highwater_common::units::{Bytes, Cpus};

use crate::AgentError;
use crate::task_user::TaskUser;

#[derive(Clone, Debug)]
pub struct Config {
    pub name: NodeName,
    pub state_dir: PathBuf,
    /// `None`: what the machine and the agent's cgroup allow, less a reserve.
    pub memory: Option<Bytes>,
    /// `None`: what the agent's affinity and quota allow.
    pub cpus: Option<Cpus>,
    pub resources: BTreeMap<String, u64>,
    /// For those of the resources that are devices, their ids.
    pub devices: BTreeMap<String, Vec<String>>,
    pub enforcement: EnforcementChoice,
    /// The user for tasks whose run names none. `None` is the agent's own.
    pub task_user: Option<String>,
    /// How long a run's logs stay after the last of them was written.
    pub keep_logs: Duration,
    /// Where to answer `/health`, `/ready` and `/metrics`.
    pub listen: Option<SocketAddr>,
    /// A command that passes one further argument to [`launcher_main`](crate::launcher_main).
    pub launcher_command: Vec<OsString>,
    /// Whether tasks may take over their caller's open files. Only a local server allows it.
    pub attach: bool,
    /// Prefer the watchdog to a systemd scope that would end with the user's last login.
    pub outlive_logout: bool,
    pub allocation: Option<Job>,
}

/// The job of a batch system in which an agent runs.
#[derive(Clone, Debug)]
pub struct Job {
    pub id: String,
    /// `None` where it has no limit.
    pub ends_at: Option<SystemTime>,
}

impl Job {
    pub(crate) fn at(&self, now: SystemTime) -> Allocation {
        let left = self.ends_at.map(|end| end.duration_since(now).unwrap_or_default());
        Allocation { job: self.id.clone(), left }
    }
}

impl Config {
    /// Refuses what is sure to fail on this machine, and changes nothing.
    pub fn check(&self) -> Result<(), AgentError> {
        Ok(self.task_user.as_deref().map(TaskUser::find).transpose().map(drop)?)
    }
}

/// How the user wants caps to be enforced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EnforcementChoice {
    /// A cgroup if one can be had, and the watchdog otherwise.
    #[default]
    Auto,
    /// Refuse to start without a cgroup.
    Cgroup,
    Watchdog,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a way to enforce caps. Use auto, cgroup or watchdog")]
pub struct UnknownEnforcement(String);

impl FromStr for EnforcementChoice {
    type Err = UnknownEnforcement;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Auto, Self::Cgroup, Self::Watchdog]
            .into_iter()
            .find(|choice| choice.to_string() == text)
            .ok_or_else(|| UnknownEnforcement(text.into()))
    }
}

impl fmt::Display for EnforcementChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Cgroup => "cgroup",
            Self::Watchdog => "watchdog",
        })
    }
}
