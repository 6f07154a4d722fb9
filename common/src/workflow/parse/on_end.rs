//! Reads `on_end`: a command, a webhook, or a list of them.

use std::time::Duration;

use super::document::{Entry, Value};
use super::error::{Fault, Faults};
use super::settings::{Owner, SettingsReader};
use crate::text::OsText;
use crate::units::duration::human;
use crate::workflow::model::{Command, Secret, Settings, WEBHOOK_MODE, WEBHOOK_VARIABLE, longest_time};
use crate::workflow::names::check_variable;

const KEYS: [&str; 10] =
    ["run", "webhook", "timeout", "retries", "retry_delay", "nodes", "env", "secrets", "shell", "workdir"];
const MOST_ENTRIES: usize = 16;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);
/// These commands go ahead of all tasks and reserve no cpu, so they must not be a way to do a task's work.
const LONGEST_TIME: Duration = Duration::from_secs(60 * 60);

/// Returns what follows `http://` or `https://`, if the text starts with either.
fn after_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.trim().split_once("://")?;
    ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known)).then_some(rest)
}

fn is_url(value: Value<'_>) -> bool {
    value.scalar().and_then(after_scheme).is_some()
}

/// A list is one program with its arguments if it has only words, and the first of them could be a program.
fn is_one_command(list: Value<'_>) -> bool {
    let could_be_program =
        |first: Value<'_>| !is_url(first) && first.scalar().is_some_and(|text| !text.trim().contains(' '));
    list.items().all(|item| item.scalar().is_some()) && list.items().next().is_some_and(could_be_program)
}

impl SettingsReader<'_> {
    /// Returns the settings of one task for each command and each webhook.
    pub(super) fn on_end(&self, value: Value<'_>, faults: &mut Faults) -> Vec<Settings> {
        let entries: Vec<Value<'_>> =
            if is_one_command(value) { vec![value] } else { value.given_items().collect() };
        if let Some(extra) = entries.get(MOST_ENTRIES) {
            faults.push(extra.fault(format!(
                "`on_end` may have {MOST_ENTRIES} commands and webhooks. Put the others in a script"
            )));
            return Vec::new();
        }
        let mut all = Vec::new();
        for entry in entries {
            let read = self.end_entry(entry, faults).map_err(|fault| fault.within(Owner::OnEnd));
            all.extend(faults.keep(read));
        }
        all
    }

    fn end_entry(&self, value: Value<'_>, faults: &mut Faults) -> Result<Settings, Fault> {
        let mut settings = Settings::default();
        if value.is_map() {
            settings = self.end_map(value, faults)?;
        } else if is_url(value) {
            self.webhook(value, &mut settings)?;
        } else if value.flag().is_ok() {
            return Err(value.expected("a command or a URL"));
        } else {
            settings.run = Some(self.command(value)?);
        }
        settings.timeout.get_or_insert(COMMAND_TIMEOUT);
        if longest_time(&settings) > LONGEST_TIME {
            return Err(value.fault(format!(
                "it may take at most {}, with all its retries. Lower its `timeout`, or do long work in a task with \
                 `when: always`",
                human(LONGEST_TIME)
            )));
        }
        Ok(settings)
    }

    fn end_map(&self, map: Value<'_>, faults: &mut Faults) -> Result<Settings, Fault> {
        let [run, webhook, ..] = map.fields(KEYS)?;
        let mut task_keys: Vec<Entry<'_>> = map.entries("a map")?;
        task_keys.retain(|entry| entry.name != "webhook");
        let (mut settings, ..) = self.read(Owner::OnEnd, &task_keys, faults);
        match (run, webhook) {
            (Some(_), None) => {}
            (None, Some(url)) => {
                self.webhook(url, &mut settings).map_err(|fault| fault.within("`webhook`"))?
            }
            (Some(_), Some(url)) => {
                return Err(url.fault("give either `run` or `webhook`. For both, write a list of two maps"));
            }
            (None, None) => return Err(map.fault("nothing is to be done. Give it a `run` or a `webhook`")),
        }
        Ok(settings)
    }

    /// Makes `settings` those of a task that sends the outcome to a URL.
    fn webhook(&self, value: Value<'_>, settings: &mut Settings) -> Result<(), Fault> {
        let mut variable = WEBHOOK_VARIABLE;
        if value.is_map() {
            match value.fields(["file", "env"])? {
                [Some(file), None] => {
                    settings.secrets.insert(variable.into(), Secret::File(self.path(file)?));
                }
                [None, Some(name)] => variable = name.name(check_variable)?,
                _ => return Err(value.fault("write either { file: PATH } or { env: NAME }")),
            }
        } else {
            settings.env.insert(variable.into(), self.url(value)?);
        }
        settings.run =
            Some(Command::Argv(["/proc/self/exe", WEBHOOK_MODE, variable].map(OsText::from).into()));
        settings.jvm = Some(false);
        settings.timeout.get_or_insert(WEBHOOK_TIMEOUT);
        Ok(())
    }

    fn url(&self, value: Value<'_>) -> Result<String, Fault> {
        let url = self.scope.fill(value, "a URL, { file: PATH } or { env: NAME }")?;
        match after_scheme(&url) {
            None => Err(value.fault(
                "a URL starts with http:// or https://. To read it on the node, write { file: PATH } or { env: NAME }",
            )),
            Some(rest) if rest.is_empty() || rest.starts_with(['/', '?', '#', ':']) => {
                Err(value.fault("the URL has no host. Write one like https://example.org/hook"))
            }
            Some(rest) if rest.contains(char::is_whitespace) => {
                Err(value.fault("the URL holds a space. Write it as %20"))
            }
            Some(_) => Ok(url.trim().into()),
        }
    }
}
