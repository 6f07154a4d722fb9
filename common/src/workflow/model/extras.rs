//! The keys that most tasks lack. They share one box, so that a task without them pays one word of memory.

use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::settings::Settings;
use crate::units::Bytes;

/// The placeholder in a `log` that stands for the task's own name.
pub(crate) const TASK_NAME: &str = "task.name";

/// Except in `environment`, placeholders stay in the written task, and are filled each time that a member is asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputLabel {
    /// The output's path, as it is in `outputs`.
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
    }
}

impl Settings {
    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Copies from `defaults` each extra key that these settings lack. Call this before the other keys are copied.
    pub(super) fn inherit_extras(&mut self, defaults: &Self) {
        let Some(theirs) = defaults.extras.as_deref() else { return };
        let own = self.extras.get_or_insert_default();
        if self.outputs.is_none() {
            own.output_labels.clone_from(&theirs.output_labels);
        }
        if self.memory.is_none() {
            own.least_memory = theirs.least_memory;
        }
        own.environment = own.environment.take().or_else(|| theirs.environment.clone());
        own.log = own.log.take().or_else(|| theirs.log.clone());
    }
}
