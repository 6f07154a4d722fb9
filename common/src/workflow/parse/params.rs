//! Reads a workflow's params, and the `{{ … }}` in its values. A param is filled in at once, and an item becomes
//! a placeholder.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::document::{Entry, Value};
use super::error::{Fault, Faults};
use crate::text::nearest;
use crate::units::Bytes;
use crate::workflow::limits::MAX_EXPANSION_BYTES;
use crate::workflow::listing::column_name;
use crate::workflow::model::ITEM;
use crate::workflow::names::check_param;
use crate::workflow::placeholders;

/// Counts the bytes by which params and ranges have made a workflow larger than its text. Clones share the count.
#[derive(Clone, Debug, Default)]
pub(super) struct Growth(Rc<Cell<usize>>);

impl Growth {
    /// Counts `bytes` more. Returns the limit as an error once it is exceeded.
    pub fn add(&self, bytes: usize) -> Result<(), Bytes> {
        self.0.set(self.0.get().saturating_add(bytes));
        if self.0.get() > MAX_EXPANSION_BYTES { Err(Bytes(MAX_EXPANSION_BYTES as u64)) } else { Ok(()) }
    }
}

#[derive(Debug, Default)]
pub(super) struct Params {
    pub values: BTreeMap<String, String>,
    pub named: RefCell<BTreeSet<String>>,
    pub growth: Growth,
}

impl Params {
    /// Reads the params that the file declares. A value in `set` overrides the file's.
    pub fn read(
        declared: &[Entry<'_>],
        set: &BTreeMap<String, String>,
        growth: Growth,
        faults: &mut Faults,
    ) -> Self {
        let mut params = Self { growth, ..Self::default() };
        for entry in declared {
            let value = read_param(*entry, set).map_err(|fault| fault.within("`params`"));
            // A faulty param stays known, so that its uses are not faults too.
            params.values.insert(entry.name.into(), faults.keep(value).unwrap_or("0").into());
        }
        for name in set.keys() {
            if faults.is_full() {
                break;
            }
            if !params.values.contains_key(name) {
                let advice = params.nearest(name).map_or_else(
                    || "Declare it under `params` first".into(),
                    |known| format!("Did you mean `{known}`?"),
                );
                faults.push(Fault::of_file(format!("cannot set `{name}`: there is no such param. {advice}")));
            }
        }
        params
    }

    fn note_named(&self, name: &str) {
        if self.values.contains_key(name) && !self.named.borrow().contains(name) {
            self.named.borrow_mut().insert(name.into());
        }
    }

    fn nearest(&self, name: &str) -> Option<&str> {
        nearest(name, self.values.keys().map(String::as_str))
    }
}

/// A name such as `item` or `tune` that a task may use in `{{ … }}`, and what may follow it after a dot.
#[derive(Clone, Debug)]
pub(super) struct Name {
    pub name: String,
    pub fields: Fields,
}

#[derive(Clone, Debug)]
pub(super) enum Fields {
    None,
    /// A sheet's columns are not known until it is read.
    Columns,
    Only(Vec<String>),
}

/// The names that one task may use.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub params: &'a Params,
    pub names: &'a [Name],
    /// How deeply the task's file is nested under `use`.
    pub depth: usize,
}

impl Scope<'_> {
    fn param(&self, name: &str) -> Option<(&String, &String)> {
        self.params.values.get_key_value(name.strip_prefix("params.")?)
    }

    /// If `name` refers to an item or a `tune` value, returns the name under which members store that value.
    fn item(&self, name: &str) -> Option<String> {
        let (first, field) = name.split_once('.').map_or((name, None), |(first, field)| (first, Some(field)));
        self.names.iter().filter(|known| known.name == first).find_map(|known| match (&known.fields, field) {
            (Fields::None | Fields::Columns, None) => Some(name.into()),
            (Fields::Columns, Some(column)) => Some(format!("{first}.{}", column_name(column))),
            (Fields::Only(fields), Some(field)) if fields.iter().any(|it| it == field) => Some(name.into()),
            _ => None,
        })
    }

    /// Reads a text value, fills in its params, and turns its items into placeholders.
    pub fn fill(&self, value: Value<'_>, wanted: &str) -> Result<String, Fault> {
        let filled = substitute(value.text(wanted)?, |name| {
            if let Some(item) = self.item(name) {
                return Ok(Some(placeholders::placeholder(self.depth, &item).into()));
            }
            let (param, text) = self.param(name).ok_or_else(|| self.unknown(name))?;
            self.params.note_named(param);
            if let Err(limit) = self.params.growth.add(text.len()) {
                return Err(format!("params expand to more than {limit}. Pass long values in files"));
            }
            Ok(Some(text.into()))
        });
        filled.map_err(|cause| value.fault(cause))
    }

    /// Reads shell text. No value is ever pasted into shell text, where it would be read as code.
    pub fn shell_text(&self, value: Value<'_>, wanted: &str) -> Result<String, Fault> {
        let text = substitute(value.text(wanted)?, |name| {
            let variable = self.param(name).map(|(param, _)| format!("param_{param}"));
            match variable.or_else(|| Some(self.item(name)?.replace('.', "_"))) {
                Some(variable) => Err(format!(
                    "`{{{{ {name} }}}}` is not filled in shell text, where its value would be read as code. \
                     Write \"${variable}\""
                )),
                None => Ok(None),
            }
        });
        let text = text.map_err(|cause| value.fault(cause))?;
        for after in text.split("param_").skip(1) {
            let name =
                after.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
            self.params.note_named(name);
        }
        Ok(text)
    }

    fn unknown(&self, name: &str) -> String {
        let spellings = self.names.iter().flat_map(|known| match &known.fields {
            Fields::Only(fields) => fields.iter().map(|field| format!("{}.{field}", known.name)).collect(),
            _ => vec![known.name.clone()],
        });
        let items: Vec<String> = spellings.map(|known| format!("`{{{{ {known} }}}}`")).collect();
        let advice = match self.params.nearest(name.rsplit('.').next().unwrap_or(name)) {
            Some(known) => format!("Did you mean `{{{{ params.{known} }}}}`?"),
            None if name.starts_with("params.") => "Declare it under `params`".into(),
            None if !items.is_empty() => format!("This task has {}", items.join(", ")),
            None if name == ITEM => "Only a task with `foreach` has items".into(),
            None => r#"Write {{ params.NAME }} for a param, or {{ "{{" }} for the braces themselves"#.into(),
        };
        format!("unknown name `{{{{ {name} }}}}`. {advice}")
    }
}

fn read_param<'a>(entry: Entry<'a>, set: &'a BTreeMap<String, String>) -> Result<&'a str, Fault> {
    let name = entry.key.name(check_param)?;
    let own = entry.value.text("text or a number")?;
    match set.get(name) {
        Some(value) => Ok(value),
        None if entry.value.is_null() => {
            Err(entry.key.fault(format!("`{name}` has no value. Write one here, or pass --set {name}=VALUE")))
        }
        None => Ok(own),
    }
}

/// Replaces each `{{ name }}` for which `lookup` has a value, in one pass.
fn substitute<'a>(
    text: &str,
    lookup: impl Fn(&str) -> Result<Option<Cow<'a, str>>, String>,
) -> Result<String, String> {
    let mut filled = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find('{') {
        filled.push_str(&rest[..start]);
        rest = &rest[start..];
        let replacement = match braced_name(rest) {
            Some((LITERAL_BRACES, after)) => Some(("{{".into(), after)),
            Some((name, after)) => lookup(name)?.map(|value| (value, after)),
            None => None,
        };
        let (piece, after) = replacement.unwrap_or_else(|| (rest[..1].into(), &rest[1..]));
        filled.push_str(&piece);
        rest = after;
    }
    filled.push_str(rest);
    Ok(filled)
}

const LITERAL_BRACES: &str = "\"{{\"";

/// If `text` starts with a name or [`LITERAL_BRACES`] in double braces, returns it and the text after the braces.
fn braced_name(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix("{{")?.trim_start();
    let length = if inside.starts_with(LITERAL_BRACES) {
        LITERAL_BRACES.len()
    } else if inside.starts_with(|c: char| c.is_alphabetic() || c == '_') {
        inside.find(|c: char| !c.is_alphanumeric() && !"_.-".contains(c))?
    } else {
        return None;
    };
    let (name, after) = inside.split_at(length);
    Some((name, after.trim_start().strip_prefix("}}")?))
}
