//! Reads the keys of a task or of `defaults`.

use std::fmt;

use super::document::{Entry, Value, given};
use super::error::{Fault, Faults};
use super::params::{Fields, Name, Scope};
use super::siblings::Siblings;
use crate::ids::NodeName;
use crate::text::OsText;
use crate::units::Bytes;
use crate::workflow::limits::{MAX_FEATURES, MAX_STEPS};
use crate::workflow::model::{Command, Contained, Container, Root, Secret, Settings, When, parse_feature};
use crate::workflow::names::{check_label, check_name, check_variable};
use crate::workflow::paths::check_path;
use crate::workflow::placeholders::{self, has_placeholders};

pub const TASK_KEYS: [&str; 42] = [
    "run",
    "after",
    "inputs",
    "outputs",
    "update",
    "leftovers",
    "memory",
    "cpus",
    "resources",
    "nodes",
    "kind",
    "features",
    "duration",
    "timeout",
    "grace",
    "retries",
    "retry_delay",
    "rerun",
    "oom_exit_codes",
    "jvm",
    "when",
    "if",
    "env",
    "secrets",
    "shell",
    "workdir",
    "pipe",
    "spark",
    "container",
    "environment",
    "log",
    "scratch",
    "checkpoint",
    "max_parallel",
    "allow_failure",
    "foreach",
    "allow_empty",
    "tune",
    "split",
    "use",
    "params",
    "sample",
];
/// The last seven task keys. The module `pattern_keys` reads them, and `defaults` cannot have them.
const PATTERN_KEYS: &[&str] = TASK_KEYS.split_at(TASK_KEYS.len() - 7).1;
/// These keys are read first and in this order, because later keys may use the names that they give.
const PATH_KEYS: [&str; 2] = ["inputs", "outputs"];
const STEP_KEYS: [&str; 7] = ["run", "shell", "memory", "cpus", "kind", "features", "env"];

/// Shells that take their text after `-c`, whatever other options they are given.
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];

/// Whose keys these are, for messages.
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner<'a> {
    Defaults,
    OnEnd,
    Task(&'a str),
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Defaults => f.write_str("`defaults`"),
            Self::OnEnd => f.write_str("`on_end`"),
            Self::Task(name) => write!(f, "task `{name}`"),
        }
    }
}

/// The keys that relate a task to others. They are resolved once every task is known.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DependencyKeys<'a> {
    pub after: Option<Value<'a>>,
    pub inputs: Option<Value<'a>>,
    pub outputs: Option<Value<'a>>,
    pub log: Option<Value<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct SettingsReader<'a> {
    pub scope: Scope<'a>,
    pub defaults: &'a Settings,
    /// The tasks that a `from` can name. There are none for `defaults`.
    pub siblings: Option<Siblings<'a>>,
}

impl<'r> SettingsReader<'r> {
    /// Returns a reader whose texts may use these names.
    pub fn with_names(self, names: &'r [Name]) -> Self {
        Self { scope: Scope { names, ..self.scope }, ..self }
    }

    /// Also returns the names that the task's texts may use: those of the scope, and those of its paths.
    pub fn read<'a>(
        &self,
        owner: Owner<'_>,
        entries: &[Entry<'a>],
        faults: &mut Faults,
    ) -> (Settings, DependencyKeys<'a>, Vec<Name>) {
        let (mut settings, mut dependency_keys) = (Settings::default(), DependencyKeys::default());
        let mut names = self.scope.names.to_vec();
        for key in PATH_KEYS {
            let known_faults = faults.count();
            let entry = entries.iter().copied().filter(|entry| entry.name == key);
            self.with_names(&names).read_keys(owner, entry, &mut settings, &mut dependency_keys, faults);
            let named =
                if key == "inputs" { self.input_names(&settings) } else { self.output_names(&settings) };
            // The names of a faulty key stay known, so that their uses are not faults too.
            let faulty = || Name { name: key.into(), fields: Fields::Columns { is_grouped: false } };
            let is_faulty_map =
                faults.count() > known_faults && given(entries, key).is_some_and(Value::is_map);
            names.extend(if is_faulty_map { Some(faulty()) } else { named });
        }
        let others = entries.iter().copied().filter(|entry| !PATH_KEYS.contains(&entry.name));
        self.with_names(&names).read_keys(owner, others, &mut settings, &mut dependency_keys, faults);
        if let Some(outputs) = dependency_keys.outputs.or(entries.first().map(|entry| entry.key)) {
            faults.keep(self.check_temporary(&settings).map_err(|cause| outputs.fault(cause).within(owner)));
        }
        (settings, dependency_keys, names)
    }

    fn read_keys<'a>(
        &self,
        owner: Owner<'_>,
        entries: impl Iterator<Item = Entry<'a>>,
        settings: &mut Settings,
        dependency_keys: &mut DependencyKeys<'a>,
        faults: &mut Faults,
    ) {
        for entry in entries {
            if faults.is_full() {
                break;
            }
            if !TASK_KEYS.contains(&entry.name) {
                faults.push(entry.unknown(&TASK_KEYS).within(owner));
            } else if PATTERN_KEYS.contains(&entry.name) {
                if matches!(owner, Owner::Defaults) {
                    faults.push(
                        entry.key.fault(format!("`{}` cannot be a default. Move it into a task", entry.name)),
                    );
                }
            } else if entry.value.is_given()
                && let Err(fault) = self.read_key(entry, settings, dependency_keys)
            {
                faults.push(fault.within(format_args!("`{}` of {owner}", entry.name)));
            }
        }
    }

    fn read_key<'a>(
        &self,
        entry: Entry<'a>,
        settings: &mut Settings,
        dependency_keys: &mut DependencyKeys<'a>,
    ) -> Result<(), Fault> {
        let value = entry.value;
        match entry.name {
            "run" | "pipe" | "spark" if settings.run.is_some() => {
                return Err(entry.key.fault("a task has either `run`, `pipe` or `spark`. Keep one"));
            }
            "run" => settings.run = Some(self.command(value)?),
            "pipe" => settings.run = Some(self.pipe(value)?),
            "spark" => settings.run = Some(Command::Spark(Box::new(self.spark(value)?))),
            "container" => settings.container = Some(Box::new(Contained { within: self.container(value)? })),
            "environment" => settings.extras_mut().environment = Some(self.environment(value)?),
            "if" => settings.extras_mut().condition = Some(super::condition::read(self.scope, value)?),
            "log" => {
                settings.extras_mut().log = Some(self.log(value)?);
                dependency_keys.log = Some(value);
            }
            "scratch" if value.is_off() => settings.scratch = Some(Bytes::ZERO),
            "scratch" => settings.scratch = Some(value.memory()?),
            "checkpoint" => settings.checkpoint = Some(Box::new(super::checkpoint::read(value)?)),
            "max_parallel" => settings.max_parallel = Some(value.positive()?),
            "allow_failure" => settings.allow_failure = Some(value.flag()?),
            "after" => dependency_keys.after = Some(value),
            "inputs" => {
                self.inputs(value, settings)?;
                dependency_keys.inputs = Some(value);
            }
            "outputs" => {
                self.outputs(value, settings)?;
                dependency_keys.outputs = Some(value);
            }
            "update" => settings.update = Some(value.flag()?),
            "leftovers" => settings.leftovers = Some(value.flag()?),
            "memory" => {
                let (memory, least) = value.sizing()?;
                settings.memory = Some(memory);
                if least.is_some() {
                    settings.extras_mut().least_memory = least;
                }
            }
            "cpus" => match self.scope.fill(value, "a number of cpus")? {
                text if has_placeholders(&text) => _ = settings.deferred.insert(String::new(), text),
                text => settings.cpus = Some(text.parse().map_err(|error| value.fault(error))?),
            },
            "resources" => settings.resources = value.resources()?.into(),
            "nodes" => settings.nodes = Some(nodes(value)?),
            "kind" => settings.kind = Some(self.kind(value)?),
            "features" => {
                let wanted = "a map of numbers, such as { rows: 1000 }";
                for (name, number) in value.named(wanted, check_label, |v| v.if_given(|v| self.feature(v)))? {
                    match number {
                        Ok(number) => _ = settings.features.insert(name, number),
                        Err(deferred) => _ = settings.deferred.insert(name, deferred),
                    }
                }
                self.check_feature_count(value, settings)?;
            }
            "duration" => settings.duration = Some(value.duration()?),
            "timeout" => settings.timeout = Some(value.timeout()?),
            "grace" => settings.grace = Some(value.duration()?),
            "retries" => settings.retries = Some(value.count()?),
            "retry_delay" => settings.retry_delay = Some(value.duration()?),
            "jvm" => settings.jvm = Some(value.flag()?),
            "rerun" => settings.rerun = Some(value.flag()?),
            "oom_exit_codes" => settings.oom_exit_codes = Some(exit_codes(value)?),
            "when" => {
                let words =
                    [("success", When::Success), ("failure", When::Failure), ("always", When::Always)];
                settings.when = Some(value.choice("success, failure or always", &words)?);
            }
            "env" => {
                let fill = |v: Value<'_>| (!v.is_null()).then(|| self.scope.fill_late(v, "text")).transpose();
                settings.env =
                    value.named("a map of variables, such as { SEED: 7 }", check_variable, fill)?.into();
                self.check_no_clash(value, settings, settings.env.keys())?;
            }
            "secrets" => {
                let wanted = "a map of variables, such as { TOKEN: { file: PATH } }";
                settings.secrets =
                    value.named(wanted, check_variable, |v| v.if_given(|v| self.secret(v)))?.into();
                self.check_no_clash(value, settings, settings.secrets.keys())?;
            }
            "shell" => settings.shell = Some(self.shell(value)?),
            "workdir" => settings.workdir = Some(self.plain_path(value)?.into()),
            _ => return Err(entry.unknown(&TASK_KEYS)),
        }
        Ok(())
    }

    pub fn command(&self, value: Value<'_>) -> Result<Command, Fault> {
        if value.is_list() {
            return Ok(Command::Argv(self.words(value)?.into_iter().map(OsText::from).collect()));
        }
        let text = self.scope.shell_text(value, "shell text or a list of arguments")?;
        if text.trim().is_empty() {
            return Err(value.fault("the command is empty. Write one, or `true` to do nothing"));
        }
        Ok(Command::Shell(text))
    }

    /// Reads a list of arguments. A null stays as it was written, because dropping it would shift the other arguments.
    pub fn arguments(&self, list: Value<'_>) -> Result<Vec<String>, Fault> {
        let word = |item: Value<'_>| {
            if item.is_null() && item.scalar() == Some("") {
                return Err(list.fault("an item is missing. Write \"\" for an empty argument"));
            }
            self.scope.fill_argument(item, "an argument (in quotes, if it holds `: ` or brackets)")
        };
        list.items().map(word).collect()
    }

    /// Reads a program and its arguments.
    fn words(&self, list: Value<'_>) -> Result<Vec<String>, Fault> {
        let words = self.arguments(list)?;
        if words.first().is_none_or(|program| program.trim().is_empty()) {
            return Err(list.fault("the command is empty. Start the list with a program"));
        }
        Ok(words)
    }

    fn shell(&self, value: Value<'_>) -> Result<Box<[String]>, Fault> {
        let mut words = if value.is_list() {
            self.words(value)?
        } else {
            let text = self.scope.fill(value, "a program, or a list of words")?;
            if text.contains(['"', '\'']) {
                return Err(value.fault("quotes are not read here. Write the words as a list"));
            }
            text.split_whitespace().map(String::from).collect()
        };
        let (program, options) = words.split_first().ok_or_else(|| value.expected("a program"))?;
        let is_shell = program.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name));
        let is_c = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        if options.is_empty() || (is_shell && !options.iter().any(is_c)) {
            words.push("-c".into());
        }
        Ok(words.into())
    }

    pub fn path(&self, value: Value<'_>) -> Result<String, Fault> {
        let path = self.scope.fill(value, "a path")?;
        check_path(&path).map_err(|cause| value.fault(cause))?;
        Ok(path)
    }

    pub fn paths(&self, list: Value<'_>) -> Result<Box<[String]>, Fault> {
        list.given_items().map(|item| self.path(item)).collect()
    }

    fn kind(&self, value: Value<'_>) -> Result<Box<str>, Fault> {
        let kind = self.scope.fill(value, "a name")?;
        check_label(&placeholders::as_written(&kind)).map_err(|error| value.fault(error))?;
        Ok(kind.into())
    }

    /// Reads a feature as a number, or returns its text as the inner error if that still has placeholders.
    fn feature(&self, value: Value<'_>) -> Result<Result<f64, String>, Fault> {
        match self.scope.fill(value, "a number")? {
            text if has_placeholders(&text) => Ok(Err(text)),
            text => parse_feature(&text).map(Ok).map_err(|cause| value.fault(cause)),
        }
    }

    fn pipe(&self, list: Value<'_>) -> Result<Command, Fault> {
        let step = |(value, number): (Value<'_>, usize)| {
            self.step(value).map_err(|it| it.within(format_args!("step {number}")))
        };
        let steps = list.items().zip(1..).take(MAX_STEPS + 1).map(step).collect::<Result<Vec<_>, _>>()?;
        if !(1..=MAX_STEPS).contains(&steps.len()) {
            return Err(list.fault(format!(
                "a pipe has 1 to {MAX_STEPS} steps, as in [{{ run: zcat a.gz }}, {{ run: sort }}]"
            )));
        }
        Ok(Command::Pipe(steps))
    }

    /// Reads one step of a `pipe`. A bare command is short for a step that has only `run`.
    fn step(&self, value: Value<'_>) -> Result<Settings, Fault> {
        let mut step = Settings::default();
        if !value.is_map() {
            return Ok(Settings { run: Some(self.command(value)?), ..step });
        }
        for entry in value.entries("a step")?.into_iter().filter(|entry| entry.value.is_given()) {
            match entry.name {
                name if STEP_KEYS.contains(&name) => {
                    self.read_key(entry, &mut step, &mut DependencyKeys::default())?
                }
                name if TASK_KEYS.contains(&name) => {
                    return Err(entry
                        .key
                        .fault(format!("`{name}` is a key of the whole task. Move it beside `pipe`")));
                }
                _ => return Err(entry.unknown(&STEP_KEYS)),
            }
        }
        if step.run.is_none() {
            return Err(value.fault("it has no command. Give it one in `run`"));
        }
        Ok(step)
    }

    fn container(&self, value: Value<'_>) -> Result<Option<Container>, Fault> {
        if value.is_off() {
            return Ok(None);
        }
        if !value.is_map() {
            let path = self.path(value)?;
            let root = if path.ends_with('/') { Root::Folder(path) } else { Root::Image(path) };
            return Ok(Some(Container { root, binds: Vec::new() }));
        }
        let [image, root, binds] = value.fields(["image", "root", "binds"])?;
        let root = match (image, root) {
            (Some(image), None) => Root::Image(self.path(image)?),
            (None, Some(root)) => Root::Folder(self.path(root)?),
            _ => return Err(value.fault("give either `image`, for Apptainer, or `root`, for bubblewrap")),
        };
        Ok(Some(Container {
            root,
            binds: binds.map(|it| self.paths(it)).transpose()?.unwrap_or_default().into(),
        }))
    }

    fn check_feature_count(&self, value: Value<'_>, settings: &Settings) -> Result<(), Fault> {
        let inherited = &self.defaults.features;
        let count = inherited.len()
            + settings
                .features
                .keys()
                .chain(settings.deferred.keys())
                .filter(|name| !inherited.contains_key(*name))
                .count();
        if count > MAX_FEATURES {
            let cause =
                format!("{count} features are over the limit of {MAX_FEATURES}. Keep those that matter");
            return Err(value.fault(cause));
        }
        Ok(())
    }

    fn secret(&self, value: Value<'_>) -> Result<Secret, Fault> {
        let wanted = "{ file: PATH }, as a secret is read on the node";
        let mut file = None;
        for entry in value.entries(wanted)? {
            match entry.name {
                "file" => file = entry.value.if_given(|path| self.plain_path(path))?,
                _ => return Err(entry.unknown(&["file"])),
            }
        }
        file.map(Secret::File).ok_or_else(|| value.fault("no file is named. Write { file: PATH }"))
    }

    fn check_no_clash<'a>(
        &self,
        value: Value<'_>,
        settings: &Settings,
        mut names: impl Iterator<Item = &'a String>,
    ) -> Result<(), Fault> {
        let layers = [settings, self.defaults];
        let clash = names.find(|name| {
            layers.iter().any(|layer| layer.env.contains_key(*name))
                && layers.iter().any(|layer| layer.secrets.contains_key(*name))
        });
        if let Some(name) = clash {
            return Err(value.fault(format!("`{name}` is in both `env` and `secrets`. Keep one")));
        }
        Ok(())
    }
}

fn exit_codes(list: Value<'_>) -> Result<Box<[u8]>, Fault> {
    let code = |item: Value<'_>| match item.count::<u64>().map(u8::try_from)? {
        Ok(code @ 1..) => Ok(code),
        _ => Err(item.fault("that is not the status of a failure. Write a number from 1 to 255")),
    };
    list.given_items().map(code).collect()
}

fn nodes(list: Value<'_>) -> Result<Box<[NodeName]>, Fault> {
    list.given_items().map(|item| item.name(check_name).map(NodeName::from)).collect()
}
