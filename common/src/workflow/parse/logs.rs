//! Refuses a `log` that several tasks would write, or that would replace a declared file.

use std::cell::LazyCell;
use std::collections::HashMap;

use super::error::Faults;
use super::linker::Linker;
use crate::workflow::model::{Input, Pattern, TASK_NAME};
use crate::workflow::placeholders::{self, has_placeholders};
use crate::workflow::view::TaskView;

const ADVICE: &str = "Put {{ task.name }} in its path";

/// Returns true if the tasks that this task stands for would all have the same log.
fn is_shared_by_members(task: TaskView, full_path: &str) -> bool {
    let used = task.task.patterns.as_ref().and_then(|patterns| patterns.used.as_deref()).unwrap_or_default();
    let heirs = used.iter().filter(|task| task.settings.extras.as_ref().is_none_or(|it| it.log.is_none()));
    let has_item = placeholders::names(full_path).any(|(_, name)| !name.starts_with("tune."));
    heirs.count() > 1 || (matches!(task.pattern(), Some(Pattern::Foreach(_))) && !has_item)
}

/// Returns a log that the file which a `foreach` uses gives one of its tasks, if it is the same for every item.
fn shared_log_of_used_file(task: TaskView<'_>) -> Option<&str> {
    let patterns = task.task.patterns.as_deref().filter(|patterns| patterns.foreach.is_some())?;
    let used = patterns.used.as_deref().filter(|_| !has_placeholders(task.workdir()))?;
    let in_one_folder =
        used.iter().filter(|task| !task.settings.workdir.as_deref().is_some_and(has_placeholders));
    let mut logs = in_one_folder.filter_map(|task| task.settings.extras.as_ref()?.log.as_deref());
    logs.find(|log| !log.is_empty() && !has_placeholders(log))
}

impl Linker<'_> {
    /// Returns the name of the task that makes each output.
    fn makers(&self) -> HashMap<String, &str> {
        let tasks = self.workflow.task_ids().map(|id| self.workflow.task(id));
        tasks
            .flat_map(|task| task.outputs().iter().map(move |path| (self.key(task.id(), path), task.name())))
            .collect()
    }

    pub(super) fn check_logs(&self, faults: &mut Faults) {
        let (mut writers, makers) = (HashMap::new(), LazyCell::new(|| self.makers()));
        for task in self.workflow.task_ids().map(|id| self.workflow.task(id)) {
            if let Some(log) = shared_log_of_used_file(task) {
                let cause = format!("every item of `{}` would have the log `{log}`. {ADVICE}", task.name());
                faults.push(self.written[task.id().index()].key.fault(cause));
            }
            let Some(log) = task.written_log().filter(|_| !faults.is_full()) else { continue };
            if placeholders::names(log).any(|(_, name)| name == TASK_NAME) {
                continue;
            }
            let (name, key) = (task.name(), self.key(task.id(), log));
            let shown = placeholders::as_written(log);
            let is_log = |file: Input| self.key(task.id(), file.text()) == key;
            let cause = if task.files().any(is_log) {
                format!(
                    "the log `{shown}` is also an input or an output of task `{name}`. Give it a path of its own"
                )
            } else if let Some(maker) = makers.get(&key) {
                format!(
                    "the log `{shown}` of task `{name}` is an output of `{maker}`. Give it a path of its own"
                )
            } else if is_shared_by_members(task, &key) {
                format!("every member of `{name}` would have the log `{shown}`. {ADVICE}")
            } else if let Some(other) = writers.insert(key, name) {
                format!("tasks `{other}` and `{name}` both have the log `{shown}`. {ADVICE}")
            } else {
                continue;
            };
            let source = &self.written[task.id().index()];
            faults.push(source.dependency_keys.log.or(self.defaults.log).unwrap_or(source.key).fault(cause));
        }
    }
}
