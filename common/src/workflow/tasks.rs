//! Reading the tasks of one file, each with its patterns.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::document::{Entry, Value};
use super::error::{Fault, Faults, nearest};
use super::foreach;
use super::graph::Written;
use super::holes;
use super::likely::outputs_within;
use super::limits::MAX_CHAIN;
use super::model::{Command, Settings, Task};
use super::names::check_task;
use super::params::{Fields, Name, Scope};
use super::pattern_keys::{check_company, given};
use super::patterns::Patterns;
use super::settings::{Owner, SettingsReader, Ties};
use super::used::Library;

pub(super) const TASK: &str = "a map of keys, such as { run: COMMAND }";

pub(super) struct TasksReader<'a, 'r, 'l> {
    entries: &'r [Entry<'a>],
    /// With no names of items.
    plain: &'r SettingsReader<'r>,
    library: &'r mut Library<'l>,
    positions: OnceCell<HashMap<&'a str, usize>>,
}

impl<'a, 'r, 'l> TasksReader<'a, 'r, 'l> {
    pub fn new(
        entries: &'r [Entry<'a>],
        plain: &'r SettingsReader<'r>,
        library: &'r mut Library<'l>,
    ) -> Self {
        Self { entries, plain, library, positions: OnceCell::new() }
    }

    pub fn read(mut self, needs_run: bool, faults: &mut Faults) -> (Vec<Task>, Vec<Written<'a>>) {
        let (mut tasks, mut written) =
            (Vec::with_capacity(self.entries.len()), Vec::with_capacity(self.entries.len()));
        for (position, &Entry { name, key, value }) in self.entries.iter().enumerate() {
            if faults.is_full() {
                break;
            }
            let (known_faults, owner) = (faults.count(), Owner::Task(name));
            faults.keep(check_task(name).map_err(|error| key.fault(error).within("`tasks`")));
            let keys = value.entries(TASK).and_then(|keys| check_company(&keys).map(|()| keys));
            let keys = faults.keep(keys.map_err(|fault| fault.within(owner))).unwrap_or_default();
            let read = self.task(position, &keys, faults).map_err(|fault| fault.within(owner));
            let (task, ties) = faults.keep(read).unwrap_or_default();
            let lack = match (&task.settings.run, &self.plain.defaults.run) {
                (None, _) if needs_run && given(&keys, "use").is_none() => {
                    Some("command. Give it one in `run`")
                }
                (Some(own), None | Some(Command::Spark(_))) if own.is_complete() || !needs_run => None,
                (Some(own), _) if !own.is_complete() => Some("application. Name a jar or a script in `app`"),
                _ => None,
            };
            if let Some(lack) = lack.filter(|_| faults.count() == known_faults) {
                faults.push(key.fault(format!("task `{name}` has no {lack}")));
            }
            tasks.push(Task { name: name.into(), ..task });
            written.push(Written { key, ties });
        }
        (tasks, written)
    }

    fn task(
        &mut self,
        position: usize,
        keys: &[Entry<'a>],
        faults: &mut Faults,
    ) -> Result<(Task, Ties<'a>), Fault> {
        let within = |key: &'static str| move |fault: Fault| fault.within(format_args!("`{key}`"));
        let foreach =
            given(keys, "foreach").map(foreach::Written::of).transpose().map_err(within("foreach"))?;
        let (mut names, leader) =
            foreach.as_ref().map(|it| self.names(position, it)).transpose()?.unwrap_or_default();
        let tune = given(keys, "tune").map(|it| self.plain.tune(it)).transpose().map_err(within("tune"))?;
        let parameters = tune.iter().flatten().map(|(name, _)| name.clone());
        names.extend(
            tune.is_some().then(|| Name { name: "tune".into(), fields: Fields::Only(parameters.collect()) }),
        );

        let reader = SettingsReader { scope: Scope { names: &names, ..self.plain.scope }, ..*self.plain };
        let (mut settings, mut ties) = reader.read(Owner::Task(self.entries[position].name), keys, faults);
        let mut patterns = Patterns { tune: tune.unwrap_or_default(), ..Patterns::default() };
        if let Some(value) = given(keys, "split") {
            patterns.split = Some(reader.split(value, &mut settings).map_err(within("split"))?);
            ties.outputs = Some(value);
        }
        if let Some(value) = given(keys, "sample") {
            patterns.sample = reader.sample(value, &settings).map_err(within("sample"))?;
        }
        if let Some(value) = given(keys, "use") {
            let (file, params) = (reader.used_file(value)?, reader.use_params(given(keys, "params"))?);
            patterns.used = Some(self.library.tasks(&file, params, value)?);
        }
        if let Some(written) = foreach {
            let allow_empty =
                given(keys, "allow_empty").map_or(Ok(false), Value::flag).map_err(within("allow_empty"))?;
            let offset =
                leader.and_then(|leader| Some(i32::try_from(leader).ok()? - i32::try_from(position).ok()?));
            patterns.foreach = Some(
                self.plain.foreach(&written, offset, allow_empty, &settings).map_err(within("foreach"))?,
            );
            self.check_outputs_differ(&settings, &patterns)
                .map_err(|cause| ties.outputs.unwrap_or(self.entries[position].key).fault(cause))?;
        }
        let patterns = (patterns != Patterns::default()).then(|| Arc::new(patterns));
        Ok((Task { settings, patterns, ..Task::default() }, ties))
    }

    /// The names of a task's items, with those of the groups that it follows; and the first of those groups.
    fn names(
        &self,
        position: usize,
        own: &foreach::Written<'a>,
    ) -> Result<(Vec<Name>, Option<usize>), Fault> {
        let (mut names, mut chain, mut each) = (own.names().collect::<Vec<_>>(), vec![position], own.each);
        while let Some(value) = each {
            let leader = self.find(value)?;
            if chain.contains(&leader) || chain.len() == MAX_CHAIN {
                return Err(value
                    .fault(format!("`each` must lead to items of a group's own, within {MAX_CHAIN} steps")));
            }
            let keys = self.entries[leader].value.entries(TASK)?;
            let written = given(&keys, "foreach").map(foreach::Written::of).ok_or_else(|| {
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

    fn find(&self, value: Value<'_>) -> Result<usize, Fault> {
        let all = || self.entries.iter().map(|entry| entry.name);
        let name = value.text("a task's name")?;
        self.positions.get_or_init(|| all().zip(0..).collect()).get(name).copied().ok_or_else(|| {
            let way_out = nearest(name, all())
                .map_or("Name one that has `foreach`".into(), |it| format!("Did you mean `{it}`?"));
            value.fault(format!("there is no task `{name}`. {way_out}"))
        })
    }

    fn check_outputs_differ(&self, settings: &Settings, patterns: &Patterns) -> Result<(), String> {
        let is_own =
            |(depth, name): (usize, &str)| depth == self.plain.scope.depth && !name.starts_with("tune.");
        let mut own = settings.clone();
        own.outputs = own.outputs.or_else(|| self.plain.defaults.outputs.clone());
        let outputs = outputs_within(&own, Some(patterns));
        outputs.iter().find(|path| !holes::names(path).any(is_own)).map_or(Ok(()), |path| {
            Err(format!("every item would write `{}`. Put the item in its name", holes::shown(path)))
        })
    }
}
