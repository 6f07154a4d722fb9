//! A task's settings, looked up through its groups and the workflow's `defaults`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::history::{Features, Kind};
use crate::ids::{NodeName, TaskId};
use crate::sizing::MEMORY_VARIABLE;
use crate::units::{Bytes, Cpus};
use crate::workflow::model::{
    Checkpoint, Command, Container, Input, Memory, OutputLabel, Reads, Role, Secret, Settings, Spark, Task,
    When, Wire, Workflow,
};
use crate::workflow::placeholders::has_placeholders;

const DEFAULT_GRACE: Duration = Duration::from_secs(5);

/// Looks each key up in the task, then in its groups, then in the workflow's `defaults`, and falls back on the
/// built-in default. Maps such as `env` are merged from all of these.
#[derive(Clone, Copy, Debug)]
pub struct TaskView<'a> {
    pub(crate) workflow: &'a Workflow,
    pub(crate) task: &'a Task,
    id: TaskId,
    /// If this is a view of one step of the task's `pipe`, the step's keys, which override the task's.
    step: Option<&'a Settings>,
    /// The step's number, counted from 1.
    step_number: usize,
}

impl Workflow {
    pub fn task(&self, id: TaskId) -> TaskView<'_> {
        self.view_of(&self.tasks[id.index()], id)
    }

    /// Returns a view of a task that need not have been added yet. `id` is the id that it will get.
    pub(crate) fn view_of<'a>(&'a self, task: &'a Task, id: TaskId) -> TaskView<'a> {
        TaskView { workflow: self, task, id, step: None, step_number: 0 }
    }
}

impl<'a> TaskView<'a> {
    pub fn role(self) -> Option<&'a Role> {
        self.task.member.as_ref().map(|member| &member.role)
    }

    pub fn group(self) -> Option<Self> {
        self.task.member.as_ref().map(|member| self.workflow.task(member.group))
    }

    /// Returns the task, its group, the group of that group, and so on.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |task| task.group())
    }

    fn layers(self) -> impl Iterator<Item = &'a Settings> {
        let own = self.lineage().map(|task| &task.task.settings);
        self.step.into_iter().chain(own).chain([&self.workflow.defaults])
    }

    pub(super) fn get<T>(self, key: impl Fn(&'a Settings) -> Option<T>) -> Option<T> {
        self.layers().find_map(key)
    }

    /// Like `get`, but looks only within the task's own file. This is for keys that a used file does not inherit.
    pub(crate) fn local<T>(self, key: impl Fn(&'a Settings) -> Option<T>) -> Option<T> {
        self.local_layers().find_map(key)
    }

    fn local_layers(self) -> impl Iterator<Item = &'a Settings> {
        let used = self.lineage().position(|task| task.role() == Some(&Role::Used));
        let layers = used.map_or(usize::MAX, |used| used + 1 + usize::from(self.step.is_some()));
        self.layers().take(layers)
    }

    fn merged<T: Clone + 'a>(
        self,
        key: impl Fn(&'a Settings) -> &'a BTreeMap<String, T>,
    ) -> BTreeMap<String, T> {
        let mut merged = BTreeMap::new();
        for (name, value) in self.layers().flat_map(key) {
            merged.entry(name.clone()).or_insert_with(|| value.clone());
        }
        merged
    }

    /// Returns settings that mean the same for a task that has no group and no `defaults`.
    pub(crate) fn flattened(self) -> Settings {
        let mut all = Settings::default();
        for layer in self.layers() {
            all.inherit(layer);
        }
        all.inputs = Some(self.inputs().into());
        all.outputs = Some(self.outputs().into());
        all.shell = self.shell().map(Box::from);
        all.kind = self.local(|settings| settings.kind.clone());
        if let Some(extras) = &mut all.extras {
            let (mut wires, mut labels) = (Vec::new(), Vec::new());
            for wire in self.wires() {
                // The empty path keeps a name known that has no paths.
                let files = self.inputs_of(wire, &|_| true).into_iter().chain(["".into()]);
                wires.extend(files.map(|file| Wire { name: wire.name.clone(), reads: Reads::File(file) }));
            }
            for label in self.output_labels() {
                let paths = self.paths_for(&label.path, false).into_iter().chain([String::new()]);
                labels.extend(paths.map(|path| OutputLabel {
                    name: label.name.clone(),
                    path,
                    is_temporary: false,
                }));
            }
            (extras.wires, extras.output_labels, extras.log, extras.condition) = (wires, labels, None, None);
        }
        all.deferred.clone_from(&self.task.settings.deferred);
        all
    }

    pub fn id(self) -> TaskId {
        self.id
    }

    pub fn name(self) -> &'a str {
        &self.task.name
    }

    pub fn parents(self) -> &'a [TaskId] {
        &self.task.parents
    }

    /// Only a task with `use` has no command.
    pub fn command(self) -> Option<&'a Command> {
        self.local(|settings| settings.run.as_ref())
    }

    /// Returns the task's `spark` block, merged with the block in `defaults`.
    pub fn spark(self) -> Option<Spark> {
        let Command::Spark(own) = self.command()? else { return None };
        let mut spark = Spark::clone(own);
        for settings in self.local_layers() {
            if let Some(Command::Spark(defaults)) = &settings.run {
                spark.inherit(defaults);
            }
        }
        Some(spark)
    }

    /// Returns a view of each step of the task's `pipe`.
    pub fn steps(self) -> impl ExactSizeIterator<Item = Self> {
        let steps = if let Some(Command::Pipe(steps)) = self.command() { &steps[..] } else { &[] };
        steps.iter().enumerate().map(move |(index, step)| Self {
            step: Some(step),
            step_number: index + 1,
            ..self
        })
    }

    /// Returns the variables that a step adds to the task's `env`.
    pub fn step_env(self) -> impl Iterator<Item = (String, String)> {
        self.step.into_iter().flat_map(|step| BTreeMap::clone(&step.env))
    }

    /// `None` stands for `bash -euo pipefail -c`.
    pub fn shell(self) -> Option<&'a [String]> {
        self.local(|settings| settings.shell.as_deref())
    }

    /// The path is absolute, or relative to the run directory. It may be empty.
    pub fn workdir(self) -> &'a str {
        self.get(|settings| settings.workdir.as_deref()).unwrap_or_default()
    }

    pub fn inputs(self) -> &'a [Input] {
        self.local(|settings| settings.inputs.as_deref()).unwrap_or_default()
    }

    pub fn outputs(self) -> &'a [String] {
        self.local(|settings| settings.outputs.as_deref()).unwrap_or_default()
    }

    /// Returns the outputs that stay in place when an attempt starts. What a `split` writes is always made anew.
    pub fn updated_outputs(self) -> Vec<String> {
        if matches!(self.role(), Some(Role::Part(_) | Role::Join(_))) {
            return Vec::new();
        }
        let are_all_updated = self.local(|settings| settings.update) == Some(true);
        let marked = self.local(|settings| settings.updated.as_deref()).unwrap_or_default();
        self.outputs().iter().filter(|path| are_all_updated || marked.contains(path)).cloned().collect()
    }

    /// Returns true if the task may read outputs of its workflow that this run did not make or reuse.
    pub fn takes_leftovers(self) -> bool {
        self.get(|settings| settings.leftovers) == Some(true)
    }

    pub fn kind(self, owner: &str) -> Kind {
        let is_named_step = self.step.is_some_and(|step| step.kind.is_some());
        let mut kind = match self.local(|settings| settings.kind.as_deref()) {
            Some(name) => Kind { owner: None, name: name.into() },
            None => {
                Kind { owner: Some(owner.into()), name: format!("{}/{}", self.workflow.name, self.stem()) }
            }
        };
        // A `tune` setting and a join each have a kind of their own, named by a suffix to their group's kind.
        match (self.role(), self.group()) {
            (Some(Role::Setting { .. }), Some(group)) => kind.name += &self.name()[group.name().len()..],
            (Some(Role::Join(_)), _) => kind.name += "/join",
            _ => {}
        }
        if self.step.is_some() && !is_named_step {
            kind.name += &format!("/{}", self.step_number);
        }
        kind
    }

    /// Returns the task's name without the bracketed labels of members, or a job's rule.
    pub fn stem(self) -> String {
        match (self.role(), self.group()) {
            (Some(Role::Used), Some(group)) => group.stem() + &self.name()[group.name().len()..],
            (_, Some(group)) => group.stem(),
            (_, None) => self.job().map_or(self.name(), |job| &job.rule).into(),
        }
    }

    pub fn features(self) -> Features {
        self.merged(|settings| &settings.features)
    }

    pub fn memory(self) -> Memory {
        self.get(|settings| settings.memory).unwrap_or(Memory::AUTO)
    }

    /// Returns the task's `cpus`, or one if it has none. What is learned of its kind does not change this.
    pub fn cpus(self) -> Cpus {
        self.given_cpus().unwrap_or(Cpus::ONE)
    }

    pub fn given_cpus(self) -> Option<Cpus> {
        let of_steps = || self.steps().filter_map(|step| step.step?.cpus).reduce(|all, next| all + next);
        let own = self.layers().take_while(|layer| !std::ptr::eq(*layer, &self.workflow.defaults));
        let own = own.filter_map(|layer| layer.cpus).next();
        own.or_else(of_steps).or(self.workflow.defaults.cpus)
    }

    pub fn duration(self) -> Option<Duration> {
        self.get(|settings| settings.duration)
    }

    pub fn timeout(self) -> Option<Duration> {
        self.get(|settings| settings.timeout)
    }

    pub fn grace(self) -> Duration {
        self.get(|settings| settings.grace).unwrap_or(DEFAULT_GRACE)
    }

    pub fn retries(self) -> u32 {
        self.get(|settings| settings.retries).unwrap_or(0)
    }

    pub fn retry_delay(self) -> Duration {
        self.get(|settings| settings.retry_delay).unwrap_or_default()
    }

    pub fn rerun(self) -> bool {
        self.get(|settings| settings.rerun).unwrap_or(true)
    }

    /// Returns the exit statuses by which the task says that it ran out of memory.
    pub fn oom_exit_codes(self) -> &'a [u8] {
        self.get(|settings| settings.oom_exit_codes.as_deref()).unwrap_or_default()
    }

    /// Returns true if the command names the variable with the task's memory, or the file with its cgroup's limit.
    pub fn names_its_memory(self) -> bool {
        let names_it = |text: &str| {
            [MEMORY_VARIABLE, "memory.max", "memory.limit_in_bytes"].iter().any(|name| text.contains(name))
        };
        match self.command() {
            Some(Command::Shell(text)) => names_it(text),
            Some(Command::Argv(argv)) => {
                argv.iter().any(|word| names_it(&String::from_utf8_lossy(word.as_bytes())))
            }
            _ => false,
        }
    }

    /// Returns true if the task's JVMs are sized and watched.
    pub fn jvm(self) -> bool {
        self.get(|settings| settings.jvm).unwrap_or(true)
    }

    pub fn when(self) -> When {
        self.local(|settings| settings.when).unwrap_or_default()
    }

    pub fn env(self) -> BTreeMap<String, String> {
        let mut env = self.merged(|settings| &settings.env);
        // What is left to fill are named paths. Where a name has a glob, the node fills it.
        for value in env.values_mut().filter(|value| has_placeholders(value)) {
            *value = self.fill(value);
        }
        env
    }

    pub fn secrets(self) -> BTreeMap<String, Secret> {
        self.merged(|settings| &settings.secrets)
    }

    /// Resources that are set to zero are left out, since that is how a task opts out of a default.
    pub fn resources(self) -> BTreeMap<String, u64> {
        let mut resources = self.merged(|settings| &settings.resources);
        resources.retain(|_, count| *count > 0);
        resources
    }

    /// An empty list allows any node.
    pub fn nodes(self) -> &'a [NodeName] {
        self.get(|settings| settings.nodes.as_deref()).unwrap_or_default()
    }

    /// Returns the size that the task asks for the run's scratch folder.
    pub fn scratch(self) -> Option<Bytes> {
        self.get(|settings| settings.scratch).filter(|size| *size > Bytes::ZERO)
    }

    /// A sample or a trial always starts afresh.
    pub fn checkpoint(self) -> Option<&'a Checkpoint> {
        self.get(|settings| settings.checkpoint.as_deref())?.by.as_ref().filter(|_| !self.is_sandboxed())
    }

    pub fn container(self) -> Option<&'a Container> {
        self.get(|settings| settings.container.as_deref())?.within.as_ref()
    }
}
