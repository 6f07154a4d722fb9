//! The settings that an agent starts with.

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

use crate::peering::Peering;
use crate::task_user::{TaskUser, TaskUserError};

#[derive(Clone, Debug)]
pub struct Config {
    pub name: NodeName,
    pub state_dir: PathBuf,
    /// With `None`, the node offers what the machine and the agent's cgroup allow, less a reserve.
    pub memory: Option<Bytes>,
    /// With `None`, the node offers what the agent's cpu affinity and quota allow.
    pub cpus: Option<Cpus>,
    pub resources: BTreeMap<String, u64>,
    /// The ids of the devices, for each resource that consists of devices.
    pub devices: BTreeMap<String, Vec<String>>,
    pub enforcement: EnforcementChoice,
    /// The user for tasks whose run names none. With `None`, they run as the agent's own user.
    pub task_user: Option<String>,
    /// How long a run's logs stay after the last of them was written.
    pub keep_logs: Duration,
    /// The bound on the cache of fetched files. With `None`, it is a share of the file system.
    pub cache_size: Option<Bytes>,
    /// Where to answer `/health`, `/ready` and `/metrics`.
    pub listen: Option<SocketAddr>,
    pub peering: Peering,
    /// The command that starts the launcher. It must pass one further argument to
    /// [`launcher_main`](crate::launcher_main).
    pub launcher_command: Vec<OsString>,
    /// Whether tasks may take over their caller's open files. Only a local server allows it.
    pub attach: bool,
    /// Prefer the watchdog to a systemd scope that would end with the user's last login.
    pub outlive_logout: bool,
    /// The agent runs inside a task. That task's cap moves with its use, so the node offers `memory` whatever the cap
    /// is at the moment.
    pub is_in_task: bool,
    pub allocation: Option<Job>,
}

/// The job of a batch system in which an agent runs.
#[derive(Clone, Debug)]
pub struct Job {
    pub id: String,
    /// This is `None` if the job has no time limit.
    pub ends_at: Option<SystemTime>,
}

impl Job {
    pub(crate) fn at(&self, now: SystemTime) -> Allocation {
        let left = self.ends_at.map(|end| end.duration_since(now).unwrap_or_default());
        Allocation { job: self.id.clone(), left }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("--run-as: {0}")]
pub struct UnusableRunAs(#[from] TaskUserError);

impl Config {
    /// Refuses settings that are sure to fail on this machine. It changes nothing.
    pub fn check(&self) -> Result<(), UnusableRunAs> {
        if let Some(name) = &self.task_user {
            TaskUser::find(name)?;
        }
        Ok(())
    }
}

/// How the user wants caps to be enforced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EnforcementChoice {
    /// Use a cgroup if the agent can get one, and the watchdog otherwise.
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
