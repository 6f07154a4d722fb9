//! The keys that most tasks lack. They share one box, so that a task without them pays one word of memory.

use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::environment::Environment;
use super::input::Input;
use super::job::JobKeys;
use super::wires::{Reads, Wire};
use crate::units::Bytes;

/// The placeholder in a `log` that stands for the task's own name.
pub(crate) const TASK_NAME: &str = "task.name";

/// Except in `environment`, placeholders stay in the written task, and are filled each time that a member is asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    /// The entries of the `inputs` of the same settings, if they have names or a `from`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wires: Vec<Wire>,
    /// What is said about single outputs. It belongs to the `outputs` of the same settings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output_labels: Vec<OutputLabel>,
    /// `memory.min`. It belongs to the `memory` of the same settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_memory: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// The path is empty for `log: false`, which overrides a default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// Set for a job or a single command whose `cpus` are not to be passed on to libraries.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_thread_variables: bool,
    /// Only a job of an open run has these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<JobKeys>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputLabel {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The output's path, as it is in `outputs`. It is empty for a name that has an empty list.
    pub path: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_temporary: bool,
}

impl Extras {
    /// Calls `visit` with each text that may contain placeholders, and with whether that text is a glob.
    pub(super) fn for_each_text(&mut self, visit: &mut dyn FnMut(&mut String, bool)) {
        let outputs = self.output_labels.iter_mut().map(|label| &mut label.path);
        let environment = self.environment.iter_mut().flat_map(Environment::texts_mut);
        for text in outputs.chain(environment).chain(&mut self.log) {
            visit(text, false);
        }
        for wire in &mut self.wires {
            match &mut wire.reads {
                Reads::File(Input::Path(path)) => visit(path, false),
                Reads::File(Input::Glob { glob }) => visit(glob, true),
                Reads::From(_) => {}
            }
        }
        if let Some(condition) = &mut self.condition {
            condition.test.for_each_text(&mut |text| visit(text, false));
        }
    }
}
