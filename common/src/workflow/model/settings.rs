//! The keys that a task or `defaults` can have.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::checkpoint::Checkpointing;
use super::compact_map::CompactMap;
use super::container::Contained;
use super::extras::{Extras, OutputLabel};
use super::input::Input;
use super::memory::Memory;
use super::spark::Spark;
use super::wires::Wire;
use crate::ids::NodeName;
use crate::text::OsText;
use crate::units::{Bytes, Cpus, duration};

/// The keys of a task or of `defaults`, holding only those that the file gives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Command>,
    /// The shell's command line, to which the text of `run` is added as one more argument, such as `["sh", "-c"]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<Box<[String]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Box<[Input]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outputs: Option<Box<[String]>>,
    /// The paths of those `outputs` that have `update: true` of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated: Option<Box<[String]>>,
    /// Whether all the outputs are updated in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftovers: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Box<str>>,
    #[serde(skip_serializing_if = "CompactMap::is_empty")]
    pub features: CompactMap<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub duration: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub grace: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub retry_delay: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_exit_codes: Option<Box<[u8]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jvm: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<When>,
    #[serde(skip_serializing_if = "CompactMap::is_empty")]
    pub env: CompactMap<String>,
    #[serde(skip_serializing_if = "CompactMap::is_empty")]
    pub secrets: CompactMap<Secret>,
    #[serde(skip_serializing_if = "CompactMap::is_empty")]
    pub resources: CompactMap<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Box<[NodeName]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_failure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scratch: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Box<Contained>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Box<Checkpointing>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extras: Option<Box<Extras>>,
    /// Numbers that cannot be parsed until their placeholders are filled: features by name, and `cpus` under the
    /// empty name.
    #[serde(rename = "late", skip_serializing_if = "CompactMap::is_empty")]
    pub deferred: CompactMap<String>,
}

impl Settings {
    pub(crate) fn wires(&self) -> &[Wire] {
        self.extras.as_ref().map_or(&[], |extras| &extras.wires)
    }

    pub(crate) fn output_labels(&self) -> &[OutputLabel] {
        self.extras.as_ref().map_or(&[], |extras| &extras.output_labels)
    }

    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Copies from `defaults` each extra key that these settings lack. Call this before the other keys are copied.
    pub(super) fn inherit_extras(&mut self, defaults: &Self) {
        let Some(theirs) = defaults.extras.as_deref() else { return };
        let own = self.extras.get_or_insert_default();
        if self.inputs.is_none() {
            own.wires.clone_from(&theirs.wires);
        }
        if self.outputs.is_none() {
            own.output_labels.clone_from(&theirs.output_labels);
        }
        if self.memory.is_none() {
            own.least_memory = theirs.least_memory;
        }
        own.environment = own.environment.take().or_else(|| theirs.environment.clone());
        own.condition = own.condition.take().or_else(|| theirs.condition.clone());
        own.log = own.log.take().or_else(|| theirs.log.clone());
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Shell(String),
    /// A program and its arguments. The list is empty only for the join of a `split` that has no `join` command.
    Argv(Vec<OsText>),
    /// The steps of a `pipe`. Each step has a `run` that is not itself a pipe.
    Pipe(Vec<Settings>),
    /// A `spark` block, which is merged with the block in `defaults`.
    Spark(Box<Spark>),
}

impl Command {
    /// A `spark` block need not name its application if the block that it is merged with does.
    pub(crate) fn is_complete(&self) -> bool {
        !matches!(self, Self::Spark(spark) if !spark.has_app())
    }
}

/// Where a node finds a secret's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Secret {
    /// The file's content, less one final newline. The path is relative to the task's working directory.
    File(String),
}

/// What a task needs of its parents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// All parents have succeeded.
    #[default]
    Success,
    /// All parents have ended, and one has failed or was skipped because of a failure.
    Failure,
    /// All parents have ended.
    Always,
}
