//! What is known of the outputs of tasks before their items are.

use super::declared::outputs_within;
use crate::workflow::matching::{PathPattern, WILDCARD};
use crate::workflow::model::{Settings, Workflow};
use crate::workflow::placeholders;
use crate::workflow::view::TaskView;

impl TaskView<'_> {
    /// Returns the outputs of the task and of its future members, as patterns in which an item stands for any text.
    /// `directory` is the run directory.
    pub fn possible_outputs(self, directory: &str) -> Vec<PathPattern> {
        let own = Settings {
            workdir: Some(self.workdir().into()),
            outputs: Some(self.outputs().into()),
            ..Settings::default()
        };
        let patterns =
            self.lineage().find(|task| task.is_written()).and_then(|task| task.task.patterns.as_deref());
        let pattern_of = |path: &String| {
            let marked = placeholders::fill(path, |_, _| Some(WILDCARD.to_string()));
            PathPattern::of_path(directory, &marked)
        };
        outputs_within(&own, patterns).iter().map(pattern_of).collect()
    }
}

impl Workflow {
    /// Returns true if any task, also of a used file, has an output with `temp: true`.
    pub fn has_temporary_outputs(&self) -> bool {
        let extras = self.all_settings().filter_map(|settings| settings.extras.as_deref());
        extras.flat_map(|extras| &extras.output_labels).any(|label| label.is_temporary)
    }
}
