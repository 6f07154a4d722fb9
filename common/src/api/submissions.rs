//! The JSON of requests that start or retry a run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::content::Upload;
use crate::link::Caller;
use crate::units::{Bytes, Cpus};
use crate::workflow::{Listing, Listings, Policy};
pub use crate::workflow::{SingleCommand, WorkflowText};

/// A request to run something, with all that the command line can say about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub work: Work,
    /// An absolute path. Without it, each node makes a fresh folder for the run.
    #[schema(value_type = Option<String>)]
    pub workdir: Option<PathBuf>,
    /// The files that a run without a `workdir` starts with. Send their content to `/api/v1/uploads` first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uploads: Vec<Upload>,
    /// Overrides the workflow's policy.
    pub policy: Option<Policy>,
    #[serde(default)]
    pub bounds: Bounds,
    /// Cancel the other tasks as soon as one fails.
    #[serde(default)]
    pub fail_fast: bool,
    /// Leave out the tasks that earlier runs of the same name have done in this directory. The default is true if
    /// there is `force`, and otherwise the workflow's own `resume`.
    pub resume: Option<bool>,
    /// Run only what these need. Each is a task, a member of a group, or an output's path from the run directory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<String>,
    /// Run these again even if they are unchanged, with all that follows them. They are written like targets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub force: Vec<String>,
    /// Start nothing, and answer with what would run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    #[serde(default)]
    pub queueing: Queueing,
    /// The environment for the tasks. Without it, they get their agent's.
    pub caller: Option<Caller>,
}

impl Submission {
    /// A request to run something with every setting at its default.
    pub fn of(work: Work) -> Self {
        Self {
            work,
            workdir: None,
            uploads: Vec::new(),
            policy: None,
            bounds: Bounds::default(),
            fail_fast: false,
            resume: None,
            targets: Vec::new(),
            force: Vec::new(),
            dry_run: false,
            queueing: Queueing::default(),
            caller: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Workflow(WorkflowText),
    Command(SingleCommand),
    Tuning(Tuning),
    Open(Open),
}

/// A run that starts with no tasks, and takes jobs until it is closed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Open {
    /// The pipeline's name. With a job's `rule`, it gives the job's kind.
    pub name: String,
    /// The run is cancelled when no client has called one of its job routes for this long.
    #[serde(default)]
    pub lease_s: Option<f64>,
    /// The run closes by itself once it has had no unfinished job for this long.
    #[serde(default)]
    pub idle_s: Option<f64>,
}

/// Runs one task once with each of some settings, one at a time, and leaves its real outputs alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    pub workflow: WorkflowText,
    /// For each `foreach` that reads files, the items in each of its sources.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Vec<Listing>>)]
    pub listings: Listings,
    /// The name of a task that has `tune`. For a `foreach`, its first item is used.
    pub task: String,
    /// Each setting has one value for each parameter, in the order of the workflow file.
    pub settings: Vec<Vec<String>>,
}

/// Settings that decide when a run gets its turn among other runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Queueing {
    /// Overrides the workflow's priority. It is from -10 to 10, and only an admin may give more than 0.
    pub priority: Option<i8>,
    /// Waits for the owner's earlier runs of the same name, like `overlap: false` in the workflow.
    pub no_overlap: bool,
    /// The id of one of the caller's bookings. The run waits until the booking starts, and then uses its room.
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
    /// Each bound that is given replaces the run's own.
    #[serde(default)]
    pub bounds: Bounds,
}
