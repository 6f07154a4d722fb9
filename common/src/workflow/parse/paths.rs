//! Reads `inputs` and `outputs`, as lists or as maps of names. They are read first, as other keys use their names.

use super::document::{Entry, Value};
use super::error::Fault;
use super::params::{Fields, Name, NamedPaths};
use super::settings::SettingsReader;
use crate::workflow::model::{Input, Origin, OutputLabel, Reads, Settings, Wire};
use crate::workflow::names::check_param;
use crate::workflow::paths::check_file_path;
use crate::workflow::placeholders;
use crate::workflow::remote::{self, Remote};

const FROM_KEYS: [&str; 4] = ["from", "output", "all", "optional"];

/// An entry of `inputs` or `outputs` with its name. The value is `None` for a name that has no paths.
type Item<'a> = (Option<&'a str>, Option<Value<'a>>);

/// Lists the entries of a list, or of a map from names to lists. `is_one` picks the keys that make a map one entry.
fn items<'a>(value: Value<'a>, is_one: fn(&Entry) -> bool) -> Result<Vec<Item<'a>>, Fault> {
    let entries = if value.is_map() { value.entries("a map of paths")? } else { Vec::new() };
    if !value.is_map() || entries.iter().any(is_one) {
        return Ok(value.given_items().map(|item| (None, Some(item))).collect());
    }
    let mut items = Vec::new();
    for Entry { key, value, .. } in entries {
        let (name, before) = (Some(key.name(check_param)?), items.len());
        items.extend(value.given_items().map(|item| (name, Some(item))));
        if items.len() == before {
            items.push((name, None));
        }
    }
    Ok(items)
}

fn input(path: String) -> Input {
    if path.contains(['*', '?']) { Input::Glob { glob: path } } else { Input::Path(path) }
}

fn is_set(flag: Option<Value<'_>>) -> Result<bool, Fault> {
    flag.map_or(Ok(false), Value::flag)
}

impl SettingsReader<'_> {
    /// Reads an input or an output. A URL becomes its local path.
    pub fn file_path(&self, value: Value<'_>) -> Result<String, Fault> {
        let path = placeholders::with_local_path(&self.scope.fill(value, "a path")?);
        check_file_path(&path).map_err(|cause| value.fault(cause))?;
        Ok(path)
    }

    /// Reads the file or the glob that a `foreach` takes its items from.
    pub fn source_path(&self, value: Value<'_>) -> Result<String, Fault> {
        let path = self.file_path(value)?;
        if let Some(Remote::Dataset(_)) = Remote::at(&path) {
            return Err(value
                .fault("items cannot be read from a dataset. Copy it to a file in a task, and name that"));
        }
        Ok(path)
    }

    /// Reads a path for a key that takes neither `s3://` nor `mem://`.
    pub fn plain_path(&self, value: Value<'_>) -> Result<String, Fault> {
        let path = self.path(value)?;
        if remote::scheme_of(&path).is_some() {
            return Err(
                value.fault("only inputs, outputs and the sources of items can be URLs. Write a path")
            );
        }
        Ok(path)
    }

    fn output_path(&self, value: Value<'_>, temp: Option<Value<'_>>) -> Result<String, Fault> {
        let path = self.file_path(value)?;
        if remote::is_object(&path) && is_set(temp)? {
            return Err(value.fault("an object in S3 is never removed, so it cannot be `temp`. Write a path"));
        }
        Ok(path)
    }

    pub fn inputs(&self, value: Value<'_>, settings: &mut Settings) -> Result<(), Fault> {
        let mut wires = Vec::new();
        for (name, item) in items(value, |entry| entry.name == "from")? {
            let reads = match item {
                Some(item) if item.is_map() => Reads::From(self.origin(item)?),
                Some(item) => Reads::File(input(self.file_path(item)?)),
                None => Reads::File("".into()),
            };
            wires.push(Wire { name: name.map(String::from), reads });
        }
        let files = wires.iter().filter_map(|wire| match &wire.reads {
            Reads::File(file) if !file.text().is_empty() => Some(file.clone()),
            _ => None,
        });
        settings.inputs = Some(files.collect());
        if wires.iter().any(|wire| wire.name.is_some() || wire.origin().is_some()) {
            settings.extras_mut().wires = wires;
        }
        Ok(())
    }

    /// Reads a map such as `{ from: call, output: vcf }`. Whether the two groups share axes is found out later.
    pub fn origin(&self, value: Value<'_>) -> Result<Origin, Fault> {
        let [from, output, all, optional] = value.fields(FROM_KEYS)?;
        let from = from.ok_or_else(|| value.fault("no task is named. Write { from: TASK }"))?;
        let siblings =
            self.siblings.ok_or_else(|| from.fault("`from` cannot be a default. Move it into a task"))?;
        if from.is_list() {
            return Err(from.fault("`from` takes one task. For several, write [{ from: a }, { from: b }]"));
        }
        let offset = siblings.offset_of(from)?;
        if offset == 0 {
            return Err(from.fault("a task cannot read its own outputs. Name another task"));
        }
        Ok(Origin {
            offset,
            output: output.map(|name| self.item(name)).transpose()?,
            is_by_item: !is_set(all)?,
            is_optional: is_set(optional)?,
        })
    }

    /// Each output is a path, or a map such as `{ path: counts.db, update: true }`.
    pub fn outputs(&self, value: Value<'_>, settings: &mut Settings) -> Result<(), Fault> {
        let is_option = |entry: &Entry| {
            entry.name == "path" || (matches!(entry.name, "update" | "temp") && entry.value.flag().is_ok())
        };
        let (mut all, mut updated) = (Vec::new(), Vec::new());
        for (name, item) in items(value, is_option)? {
            let [path, update, temp] = match item {
                Some(item) if item.is_map() => item.fields(["path", "update", "temp"])?,
                _ => [item, None, None],
            };
            let path = match (item, path) {
                (Some(item), None) => return Err(item.fault("the output has no `path`. Give it one")),
                (_, path) => path.map(|path| self.output_path(path, temp)).transpose()?,
            };
            let (name, is_temporary) = (name.map(String::from), is_set(temp)?);
            if name.is_some() || is_temporary {
                let path = path.clone().unwrap_or_default();
                settings.extras_mut().output_labels.push(OutputLabel { name, path, is_temporary });
            }
            if is_set(update)? {
                updated.extend(path.clone());
            }
            all.extend(path);
        }
        settings.outputs = Some(all.into());
        settings.updated = (!updated.is_empty()).then(|| updated.into());
        Ok(())
    }

    /// Refuses an output that is both temporary and updated in place.
    pub fn check_temporary(&self, settings: &Settings) -> Result<(), String> {
        let declaring = if settings.outputs.is_some() { settings } else { self.defaults };
        let are_all_updated = settings.update.or(self.defaults.update) == Some(true);
        let is_updated =
            |path: &String| are_all_updated || declaring.updated.iter().flatten().any(|it| it == path);
        match declaring.output_labels().iter().find(|label| label.is_temporary && is_updated(&label.path)) {
            Some(label) => Err(format!(
                "`temp` cannot go with `update`, as the next run would have no `{}` to update. Remove one",
                placeholders::as_written(&label.path)
            )),
            None => Ok(()),
        }
    }

    /// Returns the names of the task's inputs, for `{{ inputs.NAME }}`, if it has any.
    pub fn input_names(&self, settings: &Settings) -> Option<Name> {
        let declaring = if settings.inputs.is_some() { settings } else { self.defaults };
        let paths = declaring.wires().iter().filter_map(|wire| {
            let path = if let Reads::File(Input::Path(path)) = &wire.reads { Some(path) } else { None };
            Some((wire.name.as_ref()?, path))
        });
        self.path_names("inputs", paths)
    }

    /// Like [`Self::input_names`], for `{{ outputs.NAME }}`.
    pub fn output_names(&self, settings: &Settings) -> Option<Name> {
        let declaring = if settings.outputs.is_some() { settings } else { self.defaults };
        let paths = declaring.output_labels().iter();
        self.path_names("outputs", paths.filter_map(|label| Some((label.name.as_ref()?, Some(&label.path)))))
    }

    /// `entries` has each name with its path, or with `None` for a glob or a `from`. Equal names are adjacent.
    fn path_names<'a>(
        &self,
        key: &str,
        entries: impl Iterator<Item = (&'a String, Option<&'a String>)>,
    ) -> Option<Name> {
        let entries: Vec<_> = entries.collect();
        let by_name = entries.chunk_by(|one, other| one.0 == other.0).map(|entries| {
            let paths = match entries {
                [(_, Some(path))] if !path.is_empty() && !self.scope.may_differ_by_row(path) => {
                    NamedPaths::One((*path).clone())
                }
                [_] => NamedPaths::Unknown,
                _ => NamedPaths::Several,
            };
            (entries[0].0.clone(), paths)
        });
        (!entries.is_empty()).then(|| Name { name: key.into(), fields: Fields::Paths(by_name.collect()) })
    }
}
