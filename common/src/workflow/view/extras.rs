//! A task's `log`, `environment`, `memory.min` and temporary outputs, and the keys of a job.

use super::task_view::TaskView;
use crate::units::{Bytes, Cpus};
use crate::workflow::model::{Environment, Extras, Feed, JobKeys, OutputLabel, Role, Settings, TASK_NAME};
use crate::workflow::placeholders;

impl<'a> TaskView<'a> {
    /// Returns the extras that stand beside a key in the task as it is written, or else in `defaults`.
    pub(crate) fn extras_beside(self, has_key: fn(&Settings) -> bool) -> Option<&'a Extras> {
        let written = self.lineage().find(|task| task.is_written())?;
        written.local(|settings| has_key(settings).then_some(settings))?.extras.as_deref()
    }

    pub(crate) fn output_labels(self) -> &'a [OutputLabel] {
        self.extras_beside(|settings| settings.outputs.is_some()).map_or(&[], |extras| &extras.output_labels)
    }

    /// Returns the indexes into [`Self::outputs`] of the outputs that have `temp: true`.
    pub fn temporary_outputs(self) -> Vec<usize> {
        let marked = self.output_labels().iter().filter(|label| label.is_temporary);
        let paths: Vec<String> = marked.flat_map(|label| self.paths_for(&label.path, false)).collect();
        if paths.is_empty() {
            return Vec::new();
        }
        let outputs = self.outputs().iter().enumerate();
        outputs.filter(|(_, path)| paths.contains(path)).map(|(index, _)| index).collect()
    }

    pub fn environment(self) -> Option<&'a Environment> {
        self.get(|settings| settings.extras.as_ref()?.environment.as_ref()).filter(|it| !it.is_empty())
    }

    pub fn job(self) -> Option<&'a JobKeys> {
        self.task.job()
    }

    /// Returns true if libraries are to be told the task's threads, which is where its user has given `cpus`. A task
    /// with zero cpus is part of an `on_end` that has none.
    pub fn sets_thread_variables(self) -> bool {
        let is_excused = self.task.settings.extras.as_ref().is_some_and(|extras| extras.no_thread_variables);
        !is_excused && self.given_cpus().is_some_and(|cpus| cpus > Cpus::ZERO)
    }

    /// Returns true for a job that may size itself from its request.
    pub fn knows_request(self) -> bool {
        self.job().is_some_and(|job| job.knows_request)
    }

    /// Returns `memory.min`.
    pub fn least_memory(self) -> Option<Bytes> {
        self.get(|settings| settings.memory.and(Some(settings)))?.extras.as_ref()?.least_memory
    }

    /// Returns the task's `log` with its placeholders.
    pub(crate) fn written_log(self) -> Option<&'a str> {
        self.get(|settings| settings.extras.as_ref()?.log.as_deref()).filter(|path| !path.is_empty())
    }

    /// Returns the file that takes the task's output, relative to its working directory. Each part of a `split` has a
    /// file of its own. A sample or a trial has none.
    pub fn log(self) -> Option<String> {
        let written = self.written_log().filter(|_| !self.is_sandboxed())?;
        let has_task_name = placeholders::names(written).any(|(_, name)| name == TASK_NAME);
        let path = placeholders::fill(written, |_, name| {
            // A slash in an item would lead into another folder.
            (name == TASK_NAME).then(|| self.name().replace('/', "_"))
        });
        let path = Some(self.fill(&path)).filter(|path| !path.is_empty())?;
        match self.role() {
            Some(Role::Part(Feed::Segment { part, .. })) if !has_task_name => {
                Some(format!("{path}.{}", part + 1))
            }
            _ => Some(path),
        }
    }
}
