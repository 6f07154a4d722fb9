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
use crate::workflow::model::{INPUTS, ITEM, OUTPUTS, variable_for};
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

    pub fn nearest(&self, name: &str) -> Option<&str> {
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
    Columns {
        /// An item may have several rows.
        is_grouped: bool,
    },
    Only(Vec<String>),
    /// The names of the task's inputs, or of its outputs.
    Paths(Vec<(String, NamedPaths)>),
}

/// What a name of inputs or outputs stands for.
#[derive(Clone, Debug)]
pub(super) enum NamedPaths {
    One(String),
    /// A glob, a `from` or the like, whose paths are not known yet.
    Unknown,
    Several,
}

/// Which named paths a text can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Takes {
    /// The text is needed before the task starts.
    OneKnownPath,
    /// The text can wait for the path until the task starts.
    OnePath,
    /// The text is an argument that has nothing but the name.
    AnyPaths,
}

/// The names that one task may use.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub params: &'a Params,
    pub names: &'a [Name],
    /// How deeply the task's file is nested under `use`.
    pub depth: usize,
    pub takes: Takes,
}

impl Scope<'_> {
    fn param(&self, name: &str) -> Option<(&String, &String)> {
        self.params.values.get_key_value(name.strip_prefix("params.")?)
    }

    /// If `name` refers to an item or a `tune` value, returns the name under which members store that value.
    fn item(&self, name: &str) -> Option<String> {
        let (first, field) = name.split_once('.').map_or((name, None), |(first, field)| (first, Some(field)));
        self.names.iter().filter(|known| known.name == first).find_map(|known| match (&known.fields, field) {
            (Fields::None | Fields::Columns { .. }, None) => Some(name.into()),
            (Fields::Columns { .. }, Some(column)) => Some(format!("{first}.{}", column_name(column))),
            (Fields::Only(fields), Some(field)) if fields.iter().any(|it| it == field) => Some(name.into()),
            _ => None,
        })
    }

    /// If `name` refers to named inputs or outputs, returns them.
    fn paths(&self, name: &str) -> Option<&NamedPaths> {
        let (key, name) = name.split_once('.')?;
        let Fields::Paths(all) = &self.names.iter().find(|known| known.name == key)?.fields else {
            return None;
        };
        all.iter().find(|(own, _)| own == name).map(|(_, paths)| paths)
    }

    /// Returns true if a word without braces starts like a param or like one of the task's names.
    pub fn is_meant_as_name(&self, word: &str) -> bool {
        let first = word.split('.').next().unwrap_or(word);
        word.starts_with("params.") || self.names.iter().any(|known| known.name == first)
    }

    /// Returns true for a word such as `$param_x`, `param.x` or `itme.x`.
    pub fn is_almost_a_name(&self, word: &str) -> bool {
        // Too many words are one letter away from a very short name.
        let known =
            self.names.iter().map(|known| &*known.name).filter(|name| name.len() > 2).chain(["params"]);
        word.starts_with('$')
            || word.split_once('.').is_some_and(|(first, _)| nearest(first, known).is_some())
    }

    /// Returns true if the text has a column of an item that may have several rows.
    pub fn may_differ_by_row(&self, text: &str) -> bool {
        let is_grouped = |axis: &str| {
            self.names
                .iter()
                .any(|it| it.name == axis && matches!(it.fields, Fields::Columns { is_grouped: true }))
        };
        placeholders::names(text)
            .filter_map(|(_, name)| name.split_once('.'))
            .any(|(axis, _)| is_grouped(axis))
    }

    /// Returns what `{{ name }}` stands for: a param's value, a named path, or a placeholder.
    pub fn value_of(&self, name: &str) -> Result<Cow<'_, str>, String> {
        if let Some(item) = self.item(name) {
            return Ok(placeholders::placeholder(self.depth, &item).into());
        }
        let text = match (self.paths(name), self.takes) {
            (Some(NamedPaths::One(path)), _) => path,
            (Some(NamedPaths::Unknown), Takes::OnePath) | (Some(_), Takes::AnyPaths) => {
                return Ok(placeholders::placeholder(self.depth, name).into());
            }
            (Some(NamedPaths::Unknown), _) => {
                return Err(format!(
                    "`{{{{ {name} }}}}` is not known until the task starts, so it can stand only in arguments, `env` \
                     and `params`. Write the path itself"
                ));
            }
            (Some(NamedPaths::Several), _) => {
                return Err(format!(
                    "`{{{{ {name} }}}}` has several paths, so it must be an argument by itself. Or give each path a name"
                ));
            }
            (None, _) => {
                let (param, text) = self.param(name).ok_or_else(|| self.unknown(name))?;
                self.params.note_named(param);
                text
            }
        };
        match self.params.growth.add(text.len()) {
            Ok(()) => Ok(text.into()),
            Err(limit) => Err(format!("params expand to more than {limit}. Pass long values in files")),
        }
    }

    /// Fills in the params and the named paths of a text, and turns its items into placeholders.
    pub fn fill_text(&self, text: &str) -> Result<String, String> {
        substitute(text, |name| self.value_of(name).map(Some))
    }

    /// Reads a text value with [`Self::fill_text`].
    pub fn fill(&self, value: Value<'_>, wanted: &str) -> Result<String, Fault> {
        self.fill_text(value.text(wanted)?).map_err(|cause| value.fault(cause))
    }

    /// Like [`Self::fill`], for a text that the node completes when the task starts.
    pub fn fill_late(&self, value: Value<'_>, wanted: &str) -> Result<String, Fault> {
        Self { takes: Takes::OnePath, ..*self }.fill(value, wanted)
    }

    /// Like [`Self::fill_late`], for an argument. One that is just a name may stand for several paths.
    pub fn fill_argument(&self, value: Value<'_>, wanted: &str) -> Result<String, Fault> {
        let is_one_name = value.scalar().and_then(braced_name).is_some_and(|(_, after)| after.is_empty());
        Self { takes: if is_one_name { Takes::AnyPaths } else { Takes::OnePath }, ..*self }
            .fill(value, wanted)
    }

    /// Reads shell text. No value is ever pasted into shell text, where it would be read as code.
    pub fn shell_text(&self, value: Value<'_>, wanted: &str) -> Result<String, Fault> {
        let text = substitute(value.text(wanted)?, |name| {
            let variable = self.param(name).map(|(param, _)| format!("param_{param}"));
            let of_paths = self.paths(name).map(|paths| match paths {
                NamedPaths::One(_) => variable_for(name),
                NamedPaths::Unknown | NamedPaths::Several => format!("{{{}[@]}}", variable_for(name)),
            });
            match variable.or(of_paths).or_else(|| Some(variable_for(&self.item(name)?))) {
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
            Fields::Paths(paths) => paths.iter().map(|(name, _)| format!("{}.{name}", known.name)).collect(),
            _ => vec![known.name.clone()],
        });
        let items: Vec<String> = spellings.map(|known| format!("`{{{{ {known} }}}}`")).collect();
        let key = name.split('.').next().filter(|key| [INPUTS, OUTPUTS].contains(key));
        let advice = match self.params.nearest(name.rsplit('.').next().unwrap_or(name)) {
            _ if key.is_some() && self.is_meant_as_name(name) => format!("This task has {}", items.join(", ")),
            _ if key.is_some() => {
                "Write that key as a map of names, such as { reads: a.fq }. Inputs cannot use such names, and outputs \
                 only those of inputs"
                    .into()
            }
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
