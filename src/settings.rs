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
/// Pairs of a table's name and the command whose flags it sets. The table `client` applies to all other commands.
const DAEMON_TABLES: [(&str, &str); 3] =
    [("coordinator", "coordinator"), ("agent", "agent"), ("local", daemon::LOCAL_SERVER)];

type Table = BTreeMap<String, toml::Value>;

/// Returns Highwater's folder inside the one that an XDG variable names, or else inside `default` in the home
/// directory.
pub fn user_directory(variable: &str, default: &str) -> Option<PathBuf> {
    let set = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    set.or_else(|| Some(std::env::home_dir()?.join(default))).map(|path| path.join("highwater"))
}

/// Gives a command the defaults from the file that `HIGHWATER_CONFIG` names, or else from the user's file, or else
/// from the system's.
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
        let settings = match table {
            toml::Value::Table(settings) if names().any(|known| known == name) => settings,
            _ => {
                return Err(format!(
                    "settings go under [client], [local], [coordinator] or [agent], not `{name}`{}",
                    did_you_mean(&name, names())
                ));
            }
        };
        for (key, value) in settings {
            command = with_setting(command, &name, &key, &value)?;
        }
    }
    Ok(command)
}

/// Returns the name of the table that holds a subcommand's settings.
fn table_of(subcommand: &Command) -> &'static str {
    let daemon = DAEMON_TABLES.iter().find(|(_, daemon)| *daemon == subcommand.get_name());
    daemon.map_or("client", |(table, _)| table)
}

/// Checks one setting, and makes its value the default of that flag in every subcommand that the table applies to.
fn with_setting(command: Command, table: &str, key: &str, value: &toml::Value) -> Result<Command, String> {
    let id = key.replace('-', "_");
    let subcommands = command.get_subcommands().filter(|subcommand| table_of(subcommand) == table);
    let flags: Vec<&Arg> = subcommands.flat_map(Command::get_arguments).collect();
    let known: Vec<&str> = match table {
        "client" => CLIENT_KEYS.into(),
        _ => flags.iter().map(|flag| flag.get_id().as_str()).collect(),
    };
    if !known.contains(&id.as_str()) {
        return Err(format!("[{table}] has no setting `{key}`{}", did_you_mean(&id, known)));
    }
    let values = words(value)
        .ok_or_else(|| format!("{key} in [{table}] must be text, a number or a list of those"))?;
    if table == "local" && ["state_dir", "outlive_logout", "in_task"].contains(&id.as_str()) {
        return Err(format!("[local] has no setting `{key}`. `state_dir` goes under [client]"));
    }
    if let Some(flag) = flags.iter().find(|flag| flag.get_id() == &id) {
        check(flag, &values).map_err(|cause| format!("`{key}` in [{table}] is wrong: {cause}"))?;
    }
    Ok(command.mut_subcommands(|subcommand| {
        if table_of(&subcommand) == table { set_default(subcommand, &id, &values) } else { subcommand }
    }))
}

/// Fails if an environment variable has a value that this command would refuse. It is for a command that is about to
/// be started in the background, where nobody would see its own error.
pub fn check_variables(command: Command) -> Result<(), Failure> {
    for flag in command.get_arguments() {
        if let Some(name) = flag.get_env()
            && let Some(value) = std::env::var_os(name)
        {
            check(flag, &[value.to_string_lossy().into_owned()])
                .map_err(|cause| Failure::BadInput(format!("{} is wrong: {cause}", name.display())))?;
        }
    }
    Ok(())
}

/// Checks values with a flag's own parser, and says why the flag would refuse them.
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

/// Returns a TOML value as the words that would follow its flag on a command line.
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
