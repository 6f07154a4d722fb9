//! The TOML file of settings. Its values become the defaults of flags, so flags and variables override them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Command};
use highwater_common::text::did_you_mean;

use crate::daemon;
use crate::failure::Failure;

const SYSTEM_FILE: &str = "/etc/highwater/config.toml";
const CLIENT_KEYS: [&str; 5] = ["state_dir", "coordinator", "token_file", "ca_file", "plain_http"];
/// Each table but `client` sets the flags of one command.
const DAEMON_TABLES: [(&str, &str); 3] =
    [("coordinator", "coordinator"), ("agent", "agent"), ("local", daemon::LOCAL_SERVER)];

type Table = BTreeMap<String, toml::Value>;

/// A folder from an XDG variable, or its default under the home directory.
pub fn user_directory(variable: &str, default: &str) -> Option<PathBuf> {
    let set = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    set.or_else(|| Some(std::env::home_dir()?.join(default))).map(|path| path.join("highwater"))
}

/// Uses the file that `HIGHWATER_CONFIG` names, or else the user's, or else the system's.
pub fn apply(command: Command) -> Result<Command, Failure> {
    let named = std::env::var_os("HIGHWATER_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let own = user_directory("XDG_CONFIG_HOME", ".config").map(|directory| directory.join("config.toml"));
    for path in named.iter().cloned().chain(own).chain([SYSTEM_FILE.into()]) {
        match std::fs::read_to_string(&path) {
            Ok(text) => return with_defaults(command, &text).map_err(|cause| invalid(&path, &cause)),
            Err(error)
                if named.is_none()
                    && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
            Err(error) => return Err(Failure::file(&path, error)),
        }
    }
    Ok(command)
}

fn invalid(path: &Path, cause: &str) -> Failure {
    Failure::BadInput(format!("{}: {}", path.display(), cause.trim_end()))
}

fn with_defaults(mut command: Command, text: &str) -> Result<Command, String> {
    let names = || DAEMON_TABLES.iter().map(|(table, _)| *table).chain(["client"]);
    for (name, table) in toml::from_str::<Table>(text).map_err(|error| error.to_string())? {
        let daemon = DAEMON_TABLES.iter().find(|(table, _)| *table == name).map(|(_, command)| *command);
        let (toml::Value::Table(table), true) = (table, names().any(|known| known == name)) else {
            return Err(format!(
                "settings go under [client], [local], [coordinator] or [agent], not `{name}`{}",
                did_you_mean(&name, names())
            ));
        };
        for (key, value) in table {
            let id = key.replace('-', "_");
            let flags = daemon.and_then(|daemon| command.find_subcommand(daemon)).map(Command::get_arguments);
            let known: Vec<&str> =
                flags.map_or(CLIENT_KEYS.into(), |flags| flags.map(|flag| flag.get_id().as_str()).collect());
            if !known.contains(&id.as_str()) {
                return Err(format!("[{name}] has no setting `{key}`{}", did_you_mean(&id, known)));
            }
            let values = words(&value)
                .ok_or_else(|| format!("{key} in [{name}] must be text, a number or a list of those"))?;
            if name == "local" && ["state_dir", "outlive_logout"].contains(&id.as_str()) {
                return Err(format!("[local] has no setting `{key}`. `state_dir` goes under [client]"));
            }
            let is_meant = |own: &str| {
                daemon.map_or_else(
                    || DAEMON_TABLES.iter().all(|(_, daemon)| *daemon != own),
                    |daemon| daemon == own,
                )
            };
            let meant = command.get_subcommands().filter(|sub| is_meant(sub.get_name()));
            if let Some(flag) = meant.flat_map(Command::get_arguments).find(|flag| flag.get_id() == &id) {
                check(flag, &values).map_err(|cause| format!("`{key}` in [{name}] is wrong: {cause}"))?;
            }
            command = command.mut_subcommands(|sub| {
                if is_meant(sub.get_name()) { set_default(sub, &id, &values) } else { sub }
            });
        }
    }
    Ok(command)
}

/// Names a variable that would stop this command, which is about to be started where nobody reads its messages.
pub fn check_variables(command: Command) -> Result<(), Failure> {
    for flag in command.get_arguments() {
        if let Some((name, value)) = flag.get_env().and_then(|name| Some((name, std::env::var_os(name)?))) {
            check(flag, &[value.to_string_lossy().into_owned()])
                .map_err(|cause| Failure::BadInput(format!("{} is wrong: {cause}", name.display())))?;
        }
    }
    Ok(())
}

/// Says why a flag would not take these values.
fn check(flag: &Arg, values: &[String]) -> Result<(), String> {
    if values.len() != 1 && !matches!(flag.get_action(), ArgAction::Append) {
        return Err("it takes one value, and not a list".into());
    }
    let alone = Arg::new("value").long("value").action(ArgAction::Append);
    let alone =
        alone.value_parser(flag.get_value_parser().clone()).value_delimiter(flag.get_value_delimiter());
    let mut parser = Command::new("settings").no_binary_name(true).arg(alone);
    for value in values {
        let Err(error) = parser.try_get_matches_from_mut([format!("--value={value}")]) else { continue };
        return Err(match (std::error::Error::source(&error), error.get(ContextKind::ValidValue)) {
            (Some(cause), _) if cause.to_string().contains(&format!("`{value}`")) => cause.to_string(),
            (Some(cause), _) => format!("`{value}`: {cause}"),
            (None, Some(ContextValue::Strings(valid))) if !valid.is_empty() => {
                format!("`{value}` is not one of {}", valid.join(", "))
            }
            (None, _) => format!("`{value}` cannot be used"),
        });
    }
    Ok(())
}

fn set_default(command: Command, id: &str, values: &[String]) -> Command {
    command
        .mut_args(|flag| if flag.get_id() == id { flag.required(false).default_values(values) } else { flag })
        .mut_subcommands(|sub| set_default(sub, id, values))
}

fn words(value: &toml::Value) -> Option<Vec<String>> {
    match value {
        toml::Value::String(text) => Some(vec![text.clone()]),
        toml::Value::Integer(number) => Some(vec![number.to_string()]),
        toml::Value::Float(number) => Some(vec![number.to_string()]),
        toml::Value::Boolean(flag) => Some(vec![flag.to_string()]),
        toml::Value::Array(values) => Some(values.iter().map(words).collect::<Option<Vec<_>>>()?.concat()),
        toml::Value::Datetime(_) | toml::Value::Table(_) => None,
    }
}
