//! Reads the tasks of one file, each with its patterns.

use std::sync::Arc;

use super::document::{Entry, Value, given};
use super::error::{Fault, Faults};
use super::foreach;
use super::linker::TaskSource;
use super::params::{Fields, Name};
use super::pattern_keys::check_combinations;
use super::settings::{DependencyKeys, Owner, SettingsReader};
use super::siblings::{FindTask, Positions, Siblings};
use super::used_files::UsedFiles;
use crate::workflow::dependencies::outputs_within;
use crate::workflow::limits::MAX_CHAIN;
use crate::workflow::model::{Command, Patterns, Settings, Task};
use crate::workflow::names::check_task;
use crate::workflow::placeholders;

pub(super) const TASK: &str = "a map of keys, such as { run: COMMAND }";

pub(super) struct TasksReader<'a, 'r, 'l> {
    entries: &'r [Entry<'a>],
    /// A reader whose scope has params but no items.
    plain: &'r SettingsReader<'r>,
    used_files: &'r mut UsedFiles<'l>,
    positions: Positions<'r>,
}

impl<'a, 'r, 'l> TasksReader<'a, 'r, 'l> {
    pub fn new(
        entries: &'r [Entry<'a>],
        plain: &'r SettingsReader<'r>,
        used_files: &'r mut UsedFiles<'l>,
    ) -> Self {
        Self { entries, plain, used_files, positions: Positions::of(entries) }
    }

    pub fn read(mut self, needs_run: bool, faults: &mut Faults) -> (Vec<Task>, Vec<TaskSource<'a>>) {
        let (mut tasks, mut written) =
            (Vec::with_capacity(self.entries.len()), Vec::with_capacity(self.entries.len()));
        for (position, &Entry { name, key, value }) in self.entries.iter().enumerate() {
            if faults.is_full() {
                break;
            }
            let (known_faults, owner) = (faults.count(), Owner::Task(name));
            faults.keep(check_task(name).map_err(|error| key.fault(error).within("`tasks`")));
            let keys = value.entries(TASK).and_then(|keys| check_combinations(&keys).map(|()| keys));
            let keys = faults.keep(keys.map_err(|fault| fault.within(owner))).unwrap_or_default();
            let read = self.task(position, &keys, faults).map_err(|fault| fault.within(owner));
            let (task, dependency_keys) = faults.keep(read).unwrap_or_default();
            let missing = match (&task.settings.run, &self.plain.defaults.run) {
                (None, _) if needs_run && given(&keys, "use").is_none() => {
                    Some("command. Give it one in `run`")
                }
                (Some(own), None | Some(Command::Spark(_))) if own.is_complete() || !needs_run => None,
                (Some(own), _) if !own.is_complete() => Some("application. Name a jar or a script in `app`"),
                _ => None,
            };
            if let Some(missing) = missing.filter(|_| faults.count() == known_faults) {
                faults.push(key.fault(format!("task `{name}` has no {missing}")));
            }
            tasks.push(Task { name: name.into(), ..task });
            written.push(TaskSource { key, dependency_keys });
        }
        (tasks, written)
    }

    fn task(
        &mut self,
        position: usize,
        keys: &[Entry<'a>],
        faults: &mut Faults,
    ) -> Result<(Task, DependencyKeys<'a>), Fault> {
        let within = |key: &'static str| move |fault: Fault| fault.within(format_args!("`{key}`"));
        let foreach =
            given(keys, "foreach").map(foreach::ForeachKeys::of).transpose().map_err(within("foreach"))?;
        let (mut names, leader) =
            foreach.as_ref().map(|it| self.names(position, it)).transpose()?.unwrap_or_default();
        let tune = given(keys, "tune").map(|it| self.plain.tune(it)).transpose().map_err(within("tune"))?;
        if let Some(tune) = &tune {
            let parameters = tune.iter().map(|(name, _)| name.clone()).collect();
            names.push(Name { name: "tune".into(), fields: Fields::Only(parameters) });
        }

        let (name, siblings) =
            (self.entries[position].name, Siblings { tasks: &self.positions, own_position: position });
        let reader = SettingsReader { siblings: Some(siblings), ..*self.plain }.with_names(&names);
        let (mut settings, mut dependency_keys, all_names) = reader.read(Owner::Task(name), keys, faults);
        let reader = reader.with_names(&all_names);
        let mut patterns = Patterns { tune: tune.unwrap_or_default(), ..Patterns::default() };
        if let Some(value) = given(keys, "split") {
            patterns.split = Some(reader.split(value, &mut settings).map_err(within("split"))?);
            dependency_keys.outputs = Some(value);
        }
        if let Some(value) = given(keys, "sample") {
            patterns.sample = reader.sample(value, &settings).map_err(within("sample"))?;
        }
        if let Some(value) = given(keys, "use") {
            let (file, params) = (reader.used_file(value)?, reader.use_params(given(keys, "params"))?);
            patterns.used = Some(self.used_files.tasks(name, &file, params, value)?);
        }
        if let Some(written) = foreach {
            let allow_empty =
                given(keys, "allow_empty").map_or(Ok(false), Value::flag).map_err(within("allow_empty"))?;
            let offset =
                leader.and_then(|leader| Some(i32::try_from(leader).ok()? - i32::try_from(position).ok()?));
            patterns.foreach = Some(
                self.plain.foreach(&written, offset, allow_empty, &settings).map_err(within("foreach"))?,
            );
            self.check_outputs_differ(&settings, &patterns).map_err(|cause| {
                dependency_keys.outputs.unwrap_or(self.entries[position].key).fault(cause)
            })?;
        }
        let patterns = (patterns != Patterns::default()).then(|| Arc::new(patterns));
        Ok((Task { settings, patterns, ..Task::default() }, dependency_keys))
    }

    /// Returns the names of a task's axes and of the axes of the groups that it follows, and the position of the group
    /// that it follows directly.
    fn names(
        &self,
        position: usize,
        own: &foreach::ForeachKeys<'a>,
    ) -> Result<(Vec<Name>, Option<usize>), Fault> {
        let (mut names, mut chain, mut each) = (own.names().collect::<Vec<_>>(), vec![position], own.each);
        while let Some(value) = each {
            let leader = self.positions.find(value)?;
            if chain.contains(&leader) || chain.len() == MAX_CHAIN {
                return Err(value
                    .fault(format!("`each` must lead to items of a group's own, within {MAX_CHAIN} steps")));
            }
            let keys = self.entries[leader].value.entries(TASK)?;
            let written = given(&keys, "foreach").map(foreach::ForeachKeys::of).ok_or_else(|| {
                value
                    .fault(format!("`{}` has no `foreach` to follow. Use `after`", self.entries[leader].name))
            })??;
            for name in written.names() {
                if names.iter().any(|own| own.name == name.name) {
                    return Err(value.fault(format!(
                        "the group that it follows has an axis `{}` too. Rename one",
                        name.name
                    )));
                }
                names.push(name);
            }
            chain.push(leader);
            each = written.each;
        }
        Ok((names, chain.get(1).copied()))
    }

    fn check_outputs_differ(&self, settings: &Settings, patterns: &Patterns) -> Result<(), String> {
        let is_own =
            |(depth, name): (usize, &str)| depth == self.plain.scope.depth && !name.starts_with("tune.");
        let mut own = settings.clone();
        own.outputs = own.outputs.or_else(|| self.plain.defaults.outputs.clone());
        let outputs = outputs_within(&own, Some(patterns));
        if let Some(path) = outputs.iter().find(|path| !placeholders::names(path).any(is_own)) {
            return Err(format!(
                "every item would write `{}`. Put the item in its name",
                placeholders::as_written(path)
            ));
        }
        Ok(())
    }
}
