//! Fills the placeholders in a task's settings with the values of one member.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::container::{Contained, Container, Root};
use super::extras::Extras;
use super::input::Input;
use super::settings::{Command, Secret, Settings};
use crate::text::OsText;
use crate::workflow::names::check_label;
use crate::workflow::paths::check_file_path;
use crate::workflow::placeholders::{self, has_placeholders};
use crate::workflow::remote;

/// The memory that a text takes besides its bytes: its handle, and the rounding of its allocation.
pub(crate) const TEXT_OVERHEAD: usize = 48;

impl Settings {
    /// Calls `visit` with each text that may contain placeholders, and with whether that text is a glob.
    fn for_each_text(&mut self, visit: &mut dyn FnMut(&mut String, bool)) {
        for text in [&mut self.workdir, &mut self.kind].into_iter().flatten() {
            let mut own = std::mem::take(text).into_string();
            visit(&mut own, false);
            *text = own.into();
        }
        match &mut self.run {
            Some(Command::Argv(words)) => {
                for word in words.iter_mut().filter(|word| word.as_bytes().contains(&0)) {
                    let mut text = String::from_utf8_lossy(word.as_bytes()).into_owned();
                    visit(&mut text, false);
                    *word = text.into();
                }
            }
            Some(Command::Pipe(steps)) => steps.iter_mut().for_each(|step| step.for_each_text(visit)),
            Some(Command::Spark(spark)) => spark.texts_mut().for_each(|text| visit(text, false)),
            Some(Command::Shell(_)) | None => {}
        }
        for input in self.inputs.iter_mut().flatten() {
            match input {
                Input::Path(path) => visit(path, false),
                Input::Glob { glob } => visit(glob, true),
            }
        }
        if let Some(Contained { within: Some(Container { root, binds }) }) = self.container.as_deref_mut() {
            let (Root::Image(path) | Root::Folder(path)) = root;
            binds.iter_mut().chain([path]).for_each(|text| visit(text, false));
        }
        if let Some(extras) = &mut self.extras {
            extras.for_each_text(visit);
        }
        let lists = [&mut self.shell, &mut self.outputs, &mut self.updated].into_iter().flatten().flatten();
        let secrets = self.secrets.values_mut().map(|Secret::File(path)| path);
        for text in lists.chain(secrets).chain(self.env.values_mut()).chain(self.deferred.values_mut()) {
            visit(text, false);
        }
    }

    /// Returns the depth and name of each placeholder.
    pub(crate) fn placeholders(&self) -> Vec<(usize, String)> {
        let mut found = Vec::new();
        self.clone().for_each_text(&mut |text, _| {
            found.extend(placeholders::names(text).map(|(depth, name)| (depth, name.to_owned())));
        });
        found
    }

    /// Returns only the keys that contain placeholders. A member looks all other keys up in its group.
    pub(crate) fn template(&self) -> Self {
        let keep = |key: Self| if key.placeholders().is_empty() { Self::default() } else { key };
        let none = Self::default;
        let (mut env, mut secrets) = (BTreeMap::clone(&self.env), BTreeMap::clone(&self.secrets));
        env.retain(|_, text| has_placeholders(text));
        secrets.retain(|_, Secret::File(path)| has_placeholders(path));
        let environment = self.extras.as_ref().and_then(|extras| extras.environment.clone());
        let extras = Some(Box::new(Extras { environment, ..Extras::default() }));
        Self {
            extras: keep(Self { extras, ..none() }).extras,
            run: keep(Self { run: self.run.clone(), ..none() }).run,
            shell: keep(Self { shell: self.shell.clone(), ..none() }).shell,
            inputs: keep(Self { inputs: self.inputs.clone(), ..none() }).inputs,
            outputs: keep(Self { outputs: self.outputs.clone(), ..none() }).outputs,
            updated: keep(Self { updated: self.updated.clone(), ..none() }).updated,
            container: keep(Self { container: self.container.clone(), ..none() }).container,
            workdir: self.workdir.clone().filter(|text| has_placeholders(text)),
            kind: self.kind.clone().filter(|text| has_placeholders(text)),
            deferred: self.deferred.clone(),
            env: env.into(),
            secrets: secrets.into(),
            ..none()
        }
    }

    /// Estimates the memory of the parts that [`Self::for_each_text`] does not visit.
    fn fixed_bytes(&self) -> usize {
        let command = match &self.run {
            Some(Command::Shell(text)) => text.len(),
            Some(Command::Argv(words)) => {
                let fixed = words.iter().map(OsText::as_bytes).filter(|word| !word.contains(&0));
                fixed.map(|word| TEXT_OVERHEAD + word.len()).sum()
            }
            Some(Command::Pipe(steps)) => {
                steps.iter().map(|step| size_of::<Self>() + step.fixed_bytes()).sum()
            }
            Some(Command::Spark(_)) | None => 0,
        };
        let names = self
            .env
            .keys()
            .chain(self.secrets.keys())
            .chain(self.resources.keys())
            .chain(self.features.keys());
        let nodes = self.nodes.as_deref().map_or(0, size_of_val);
        let extras = self.extras.as_deref().map_or(0, size_of_val);
        command + nodes + extras + names.map(|name| TEXT_OVERHEAD + name.len()).sum::<usize>()
    }

    /// Fills each placeholder for which `value` has a text, and returns an estimate of the memory that the settings
    /// then take. Texts that would bring the estimate above `most_bytes` are counted, but are not made or checked.
    ///
    /// A path or a feature that comes out empty is left out.
    pub(crate) fn fill<'a>(
        &mut self,
        value: &dyn Fn(usize, &str) -> Option<&'a str>,
        most_bytes: usize,
    ) -> Result<usize, String> {
        let mut bytes = self.fixed_bytes();
        self.for_each_text(&mut |text, is_glob| {
            let value = |depth, name: &str| {
                let value = value(depth, name)?;
                Some(if is_glob {
                    Cow::Owned(placeholders::escape_glob(value))
                } else {
                    Cow::Borrowed(value)
                })
            };
            let length = placeholders::filled_length(text, value);
            bytes += TEXT_OVERHEAD + length;
            if has_placeholders(text) && bytes <= most_bytes {
                *text = placeholders::fill_with_capacity(text, length, value);
            }
        });
        if bytes > most_bytes {
            return Ok(bytes);
        }
        self.inputs =
            self.inputs.take().map(|all| all.into_iter().filter(|it| !it.text().is_empty()).collect());
        self.outputs = self.outputs.take().map(|all| all.into_iter().filter(|it| !it.is_empty()).collect());
        if let Some(environment) = self.extras.as_mut().and_then(|extras| extras.environment.as_mut()) {
            environment.drop_empty();
        }
        let inputs = self.inputs.iter().flatten().map(Input::text);
        inputs.chain(self.outputs.iter().flatten().map(String::as_str)).try_for_each(check_filled_path)?;
        self.parse_filled()?;
        if let Some(Command::Pipe(steps)) = &mut self.run {
            steps.iter_mut().try_for_each(Self::parse_filled)?;
        }
        Ok(bytes)
    }

    /// Checks the values that have no placeholders left, and parses the numbers among them.
    fn parse_filled(&mut self) -> Result<(), String> {
        if let Some(kind) = self.kind.as_deref().filter(|kind| !has_placeholders(kind)) {
            check_label(kind).map_err(|error| format!("its `kind`: {error}"))?;
        }
        if let Some(Command::Spark(spark)) = &self.run {
            spark.check()?;
        }
        for (name, text) in BTreeMap::clone(&std::mem::take(&mut self.deferred)) {
            match name.as_str() {
                _ if has_placeholders(&text) => _ = self.deferred.insert(name, text),
                _ if text.trim().is_empty() => {}
                "" => self.cpus = Some(text.parse().map_err(|error| format!("its `cpus`: {error}"))?),
                _ => {
                    let number =
                        parse_feature(&text).map_err(|cause| format!("its feature `{name}`: {cause}"))?;
                    self.features.insert(name, number);
                }
            }
        }
        Ok(())
    }

    /// Copies from `defaults` each key that these settings lack.
    pub(crate) fn inherit(&mut self, defaults: &Self) {
        if let (Some(Command::Spark(own)), Some(Command::Spark(theirs))) = (&mut self.run, &defaults.run) {
            own.inherit(theirs);
        }
        self.inherit_extras(defaults);
        macro_rules! keys {
            ($($key:ident),*; $($map:ident),*) => {
                let Self { $($key,)* $($map,)* extras: _ } = defaults;
                $(if self.$key.is_none() { self.$key.clone_from($key) })*
                $(for (name, value) in $map.iter() { self.$map.entry(name.clone()).or_insert_with(|| value.to_owned()); })*
            };
        }
        keys!(run, shell, workdir, inputs, outputs, updated, update, leftovers,
            kind, memory, cpus, duration, timeout, grace, retries, retry_delay,
            rerun, oom_exit_codes, jvm, when, nodes, max_parallel, allow_failure, scratch, container, checkpoint;
            features, env, secrets, resources, deferred);
    }
}

/// A fault in a URL quotes it, since a value has made it and no line of the file shows it.
fn check_filled_path(path: &str) -> Result<(), String> {
    check_file_path(path).map_err(|cause| {
        let url = placeholders::as_written(&remote::url_or_path(path));
        // What stands before an `@` may be a password.
        let is_shown = remote::scheme_of(&url).is_some() && !url.contains('@') && url.len() < 200;
        if is_shown { format!("`{url}` cannot be used: {cause}") } else { cause }
    })
}

pub(crate) fn parse_feature(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or_else(|| format!("expected a finite number, 0 or more, but found `{text}`"))
}
