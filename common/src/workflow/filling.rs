//! Fills the holes in a task's settings with the values of one member.

use std::collections::BTreeMap;

use super::files::check_path;
use super::holes::{self, has_holes};
use super::model::{Command, Contained, Container, Input, Root, Secret, Settings};
use super::names::check_label;

impl Settings {
    /// Visits all that may have holes, and says which are globs.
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
        let lists = [&mut self.shell, &mut self.outputs, &mut self.updated].into_iter().flatten().flatten();
        let secrets = self.secrets.values_mut().map(|Secret::File(path)| path);
        lists
            .chain(secrets)
            .chain(self.env.values_mut())
            .chain(self.late.values_mut())
            .for_each(|it| visit(it, false));
    }

    /// The depth and name of each hole.
    pub(super) fn holes(&self) -> Vec<(usize, String)> {
        let mut found = Vec::new();
        self.clone().for_each_text(&mut |text, _| {
            found.extend(holes::names(text).map(|(depth, name)| (depth, name.to_owned())));
        });
        found
    }

    /// Only the keys that have holes, which are all that a member needs of its own.
    pub(super) fn with_holes(&self) -> Self {
        let keep = |key: Self| if key.holes().is_empty() { Self::default() } else { key };
        let none = Self::default;
        let (mut env, mut secrets) = (BTreeMap::clone(&self.env), BTreeMap::clone(&self.secrets));
        env.retain(|_, text| has_holes(text));
        secrets.retain(|_, Secret::File(path)| has_holes(path));
        Self {
            run: keep(Self { run: self.run.clone(), ..none() }).run,
            shell: keep(Self { shell: self.shell.clone(), ..none() }).shell,
            inputs: keep(Self { inputs: self.inputs.clone(), ..none() }).inputs,
            outputs: keep(Self { outputs: self.outputs.clone(), ..none() }).outputs,
            updated: keep(Self { updated: self.updated.clone(), ..none() }).updated,
            container: keep(Self { container: self.container.clone(), ..none() }).container,
            workdir: self.workdir.clone().filter(|text| has_holes(text)),
            kind: self.kind.clone().filter(|text| has_holes(text)),
            late: self.late.clone(),
            env: env.into(),
            secrets: secrets.into(),
            ..none()
        }
    }

    /// Gives the bytes that the filled texts take. A path that comes out empty is left out, as is such a feature.
    pub(super) fn fill<'a>(
        &mut self,
        value: &dyn Fn(usize, &str) -> Option<&'a str>,
    ) -> Result<usize, String> {
        let mut bytes = 0;
        self.for_each_text(&mut |text, is_glob| {
            if has_holes(text) && is_glob {
                *text = holes::fill(text, |depth, name| value(depth, name).map(holes::escaped));
            } else if has_holes(text) {
                *text = holes::fill(text, value);
            }
            bytes += size_of::<String>() + text.len();
        });
        self.inputs =
            self.inputs.take().map(|all| all.into_iter().filter(|it| !it.text().is_empty()).collect());
        self.outputs = self.outputs.take().map(|all| all.into_iter().filter(|it| !it.is_empty()).collect());
        let inputs = self.inputs.iter().flatten().map(Input::text);
        inputs.chain(self.outputs.iter().flatten().map(String::as_str)).try_for_each(check_path)?;
        self.settle()?;
        if let Some(Command::Pipe(steps)) = &mut self.run {
            steps.iter_mut().try_for_each(Self::settle)?;
        }
        Ok(bytes)
    }

    /// Checks and reads the values that have no holes left.
    fn settle(&mut self) -> Result<(), String> {
        if let Some(kind) = self.kind.as_deref().filter(|kind| !has_holes(kind)) {
            check_label(kind).map_err(|error| format!("its `kind`: {error}"))?;
        }
        if let Some(Command::Spark(spark)) = &self.run {
            spark.check()?;
        }
        for (name, text) in BTreeMap::clone(&std::mem::take(&mut self.late)) {
            match name.as_str() {
                _ if has_holes(&text) => _ = self.late.insert(name, text),
                _ if text.trim().is_empty() => {}
                "" => self.cpus = Some(text.parse().map_err(|error| format!("its `cpus`: {error}"))?),
                _ => {
                    let number = feature(&text).map_err(|cause| format!("its feature `{name}`: {cause}"))?;
                    self.features.insert(name, number);
                }
            }
        }
        Ok(())
    }

    /// Takes from `defaults` each key that it does not have.
    pub(super) fn inherit(&mut self, defaults: &Self) {
        if let (Some(Command::Spark(own)), Some(Command::Spark(theirs))) = (&mut self.run, &defaults.run) {
            own.inherit(theirs);
        }
        macro_rules! keys {
            ($($key:ident),*; $($map:ident),*) => {
                let Self { $($key,)* $($map,)* } = defaults;
                $(if self.$key.is_none() { self.$key.clone_from($key) })*
                $(for (name, value) in $map.iter() { self.$map.entry(name.clone()).or_insert_with(|| value.to_owned()); })*
            };
        }
        keys!(run, shell, workdir, inputs, outputs, updated, update, leftovers,
            kind, memory, cpus, duration, timeout, grace, retries, retry_delay,
            rerun, oom_exit_codes, jvm, when, nodes, max_parallel, allow_failure, scratch, container, checkpoint;
            features, env, secrets, resources, late);
    }
}

pub(super) fn feature(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or_else(|| format!("expected a finite number, 0 or more, but found `{text}`"))
}
