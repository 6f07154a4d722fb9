//! What a node is told about the objects in S3 that a task reads and writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::surroundings::{Caller, Workdir};
use crate::sizing::is_default;
use crate::workflow::remote::is_object;
use crate::workflow::{Input, Secret, Source, TaskView};

/// Returns true for a variable that says how S3 is reached.
pub fn is_s3_variable(name: &str) -> bool {
    let is_for_proxy = || {
        ["http_proxy", "https_proxy", "all_proxy", "no_proxy"].iter().any(|it| name.eq_ignore_ascii_case(it))
    };
    name.starts_with("AWS_") || name.starts_with("SSL_CERT_") || name == "HOME" || is_for_proxy()
}

/// Those of a task's `env` and `secrets` that say how S3 is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectAccess {
    pub env: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, Secret>,
}

impl ObjectAccess {
    /// Returns `None` for a task that names nothing in S3.
    pub fn of(task: TaskView) -> Option<Box<Self>> {
        let inputs = task.remote_inputs().map(Input::text);
        let has_files = inputs.chain(task.remote_outputs()).any(is_object);
        if task.job().is_some() || !(has_files || task.sources().iter().map(Source::text).any(is_object)) {
            return None;
        }
        let (mut env, mut secrets) = (task.env(), task.secrets());
        env.retain(|name, _| is_s3_variable(name));
        secrets.retain(|name, _| is_s3_variable(name));
        Some(Box::new(Self { env, secrets }))
    }
}

/// A task's dealings with S3. Its probe, its fetch and its launch all carry the same order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectOrder {
    pub access: ObjectAccess,
    /// It has only the variables that say how S3 is reached. With `None`, they are the agent's.
    pub caller: Option<Arc<Caller>>,
    /// The run directory, which holds `.highwater/`.
    pub project: Workdir,
    pub workflow: String,
    /// The local paths of the inputs that are in S3.
    pub inputs: Vec<Input>,
    /// Whether a missing input, or a glob that matches nothing, fails the task.
    pub inputs_required: bool,
    /// The local paths of the outputs that go to S3.
    pub outputs: Vec<String>,
    /// Those of the outputs that the task changes in place. They are fetched first, if they exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_place: Vec<String>,
    /// True if the task has `leftovers: true`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub takes_leftovers: bool,
    /// As in [`super::Filing::doubtful_tasks`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubtful_tasks: Vec<String>,
}

impl ObjectOrder {
    pub fn has_anything_to_fetch(&self) -> bool {
        !self.inputs.is_empty() || !self.in_place.is_empty()
    }
}
