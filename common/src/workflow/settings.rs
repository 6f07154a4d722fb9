//! Reading the keys of a task or of `defaults`.

use std::fmt;

use super::document::{Entry, Value};
use super::error::{Fault, Faults};
use super::files::check_path;
use super::limits::MAX_FEATURES;
use super::model::{Command, Memory, Secret, Settings, When};
use super::names::{check_label, check_name, check_variable};
use super::params::Params;
use crate::ids::NodeName;
use crate::text::OsText;

pub(super) const TASK_KEYS: [&str; 22] = [
    "run",
    "after",
    "inputs",
    "outputs",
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
    "jvm",
    "when",
    "env",
    "secrets",
    "shell",
    "workdir",
];

/// Shells that take their text after `-c`, whatever other options they are given.
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];

/// Whose keys these are, for messages.
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner<'a> {
    Defaults,
    Task(&'a str),
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Defaults => f.write_str("`defaults`"),
            Self::Task(name) => write!(f, "task `{name}`"),
        }
    }
}

/// The values that tie a task to others. They are followed once every task is known.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ties<'a> {
    pub after: Option<Value<'a>>,
    pub inputs: Option<Value<'a>>,
    pub outputs: Option<Value<'a>>,
}

pub(super) struct SettingsReader<'a> {
    pub params: &'a Params,
    pub defaults: &'a Settings,
}

impl SettingsReader<'_> {
    pub fn read<'a>(&self, owner: Owner<'_>, body: Value<'a>, faults: &mut Faults) -> (Settings, Ties<'a>) {
        let (mut settings, mut ties) = (Settings::default(), Ties::default());
        let entries = body.entries("a map of keys, such as { run: COMMAND }");
        for entry in faults.keep(entries.map_err(|fault| fault.within(owner))).unwrap_or_default() {
            if faults.is_full() {
                break;
            }
            if !TASK_KEYS.contains(&entry.name) {
                faults.push(entry.unknown(&TASK_KEYS).within(owner));
            } else if entry.value.is_given()
                && let Err(fault) = self.read_key(entry, &mut settings, &mut ties)
            {
                faults.push(fault.within(format_args!("`{}` of {owner}", entry.name)));
            }
        }
        (settings, ties)
    }

    fn read_key<'a>(
        &self,
        entry: Entry<'a>,
        settings: &mut Settings,
        ties: &mut Ties<'a>,
    ) -> Result<(), Fault> {
        let value = entry.value;
        match entry.name {
            "run" => settings.run = Some(self.command(value)?),
            "after" => ties.after = Some(value),
            "inputs" => {
                (settings.inputs, ties.inputs) =
                    (Some(self.paths(value)?.into_iter().map(super::Input::Path).collect()), Some(value))
            }
            "outputs" => (settings.outputs, ties.outputs) = (Some(self.paths(value)?), Some(value)),
            "memory" => settings.memory = Some(memory(value)?),
            "cpus" => settings.cpus = Some(value.cpus()?),
            "resources" => settings.resources = value.resources()?,
            "nodes" => settings.nodes = Some(nodes(value)?),
            "kind" => settings.kind = Some(self.kind(value)?),
            "features" => {
                let wanted = "a map of numbers, such as { rows: 1000 }";
                settings.features = value.named(wanted, check_label, |v| v.if_given(|v| self.feature(v)))?;
                self.check_feature_count(value, settings)?;
            }
            "duration" => settings.duration = Some(value.duration()?),
            "timeout" => settings.timeout = Some(value.timeout()?),
            "grace" => settings.grace = Some(value.duration()?),
            "retries" => settings.retries = Some(value.count()?),
            "retry_delay" => settings.retry_delay = Some(value.duration()?),
            "jvm" => settings.jvm = Some(value.flag()?),
            "rerun" => settings.rerun = Some(value.flag()?),
            "when" => {
                let words =
                    [("success", When::Success), ("failure", When::Failure), ("always", When::Always)];
                settings.when = Some(value.choice("success, failure or always", &words)?);
            }
            "env" => {
                let fill = |v: Value<'_>| (!v.is_null()).then(|| self.params.fill(v, "text")).transpose();
                settings.env =
                    value.named("a map of variables, such as { SEED: 7 }", check_variable, fill)?;
                self.check_no_clash(value, settings, settings.env.keys())?;
            }
            "secrets" => {
                let wanted = "a map of variables, such as { TOKEN: { file: PATH } }";
                settings.secrets = value.named(wanted, check_variable, |v| v.if_given(|v| self.secret(v)))?;
                self.check_no_clash(value, settings, settings.secrets.keys())?;
            }
            "shell" => settings.shell = Some(self.shell(value)?),
            "workdir" => settings.workdir = Some(self.path(value)?.into()),
            _ => return Err(entry.unknown(&TASK_KEYS)),
        }
        Ok(())
    }

    fn command(&self, value: Value<'_>) -> Result<Command, Fault> {
        if value.is_list() {
            return Ok(Command::Argv(self.words(value)?.into_iter().map(OsText::from).collect()));
        }
        let text = self.params.shell_text(value, "shell text or a list of arguments")?;
        if text.trim().is_empty() {
            return Err(value.fault("the command is empty. Write one, or `true` to do nothing"));
        }
        Ok(Command::Shell(text))
    }

    /// A program and its arguments. Dropping a null would shift the rest, so it stays as written.
    fn words(&self, list: Value<'_>) -> Result<Vec<String>, Fault> {
        let word = |item: Value<'_>| {
            if item.is_null() && item.scalar() == Some("") {
                return Err(list.fault("an item is missing. Write \"\" for an empty argument"));
            }
            self.params.fill(item, "an argument (in quotes, if it holds `: ` or brackets)")
        };
        let words = list.items().map(word).collect::<Result<Vec<_>, _>>()?;
        if words.first().is_none_or(|program| program.trim().is_empty()) {
            return Err(list.fault("the command is empty. Start the list with a program"));
        }
        Ok(words)
    }

    fn shell(&self, value: Value<'_>) -> Result<Box<[String]>, Fault> {
        let mut words = if value.is_list() {
            self.words(value)?
        } else {
            let text = self.params.fill(value, "a program, or a list of words")?;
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

    fn path(&self, value: Value<'_>) -> Result<String, Fault> {
        let path = self.params.fill(value, "a path")?;
        check_path(&path).map_err(|cause| value.fault(cause))?;
        Ok(path)
    }

    fn paths(&self, list: Value<'_>) -> Result<Box<[String]>, Fault> {
        list.given_items().map(|item| self.path(item)).collect()
    }

    fn kind(&self, value: Value<'_>) -> Result<Box<str>, Fault> {
        let kind = self.params.fill(value, "a name")?;
        check_label(&kind).map_err(|error| value.fault(error))?;
        Ok(kind.into())
    }

    fn feature(&self, value: Value<'_>) -> Result<f64, Fault> {
        let text = self.params.fill(value, "a number")?;
        let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number.ok_or_else(|| value.fault(format!("expected a finite number, 0 or more, but found `{text}`")))
    }

    fn check_feature_count(&self, value: Value<'_>, settings: &Settings) -> Result<(), Fault> {
        let inherited = &self.defaults.features;
        let count =
            inherited.len() + settings.features.keys().filter(|name| !inherited.contains_key(*name)).count();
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
                "file" => file = entry.value.if_given(|path| self.path(path))?,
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
        clash.map_or(Ok(()), |name| {
            Err(value.fault(format!("`{name}` is in both `env` and `secrets`. Keep one")))
        })
    }
}

fn nodes(list: Value<'_>) -> Result<Box<[NodeName]>, Fault> {
    list.given_items().map(|item| item.name(check_name).map(NodeName::from)).collect()
}

fn memory(value: Value<'_>) -> Result<Memory, Fault> {
    let is_auto =
        |value: Value<'_>| value.scalar().is_some_and(|text| text.trim().eq_ignore_ascii_case("auto"));
    if is_auto(value) {
        return Ok(Memory::AUTO);
    }
    if value.scalar().is_some() {
        return value.memory().map(Memory::Fixed);
    }
    let (mut start, mut max) = (None, None);
    for entry in value.entries("a size, `auto` or { start: SIZE, max: SIZE }")? {
        let size = match entry.name {
            "start" => &mut start,
            "max" => &mut max,
            _ => return Err(entry.unknown(&["start", "max"])),
        };
        if !is_auto(entry.value) {
            *size = entry.value.if_given(Value::memory)?;
        }
    }
    match (start, max) {
        (Some(start), Some(max)) if start > max => {
            Err(value
                .fault(format!("`start` ({start}) is above `max` ({max}). Lower `start`, or raise `max`")))
        }
        _ => Ok(Memory::Learned { start, max }),
    }
}
