//! A workflow's params, and filling `{{ params.NAME }}` with them.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::document::{Entry, Value};
use super::error::{Fault, Faults, nearest};
use super::limits::MAX_EXPANSION_BYTES;
use super::names::check_param;
use crate::units::Bytes;

#[derive(Debug, Default)]
pub(super) struct Params {
    pub values: BTreeMap<String, String>,
    filled_bytes: Cell<usize>,
}

impl Params {
    /// The params that the file declares, with the values of `set` over their own.
    pub fn read(declared: &[Entry<'_>], set: &BTreeMap<String, String>, faults: &mut Faults) -> Self {
        let mut params = Self::default();
        for entry in declared {
            let value = read_param(*entry, set).map_err(|fault| fault.within("`params`"));
            // A faulty param stays known, so that its uses are not faults too.
            params.values.insert(entry.name.into(), faults.keep(value).unwrap_or("0").into());
        }
        for (name, value) in set {
            if faults.is_full() {
                break;
            }
            if !params.values.contains_key(name) {
                let way_out = params.nearest(name).map_or_else(
                    || "Declare it under `params` first".into(),
                    |known| format!("Did you mean `{known}`?"),
                );
                faults
                    .push(Fault::of_file(format!("cannot set `{name}`: there is no such param. {way_out}")));
            } else if value.contains('\0') {
                faults
                    .push(Fault::of_file(format!("the value set for `{name}` holds a NUL byte. Remove it")));
            }
        }
        params
    }

    fn nearest(&self, name: &str) -> Option<&str> {
        nearest(name, self.values.keys().map(String::as_str))
    }

    fn lookup(&self, name: &str) -> Option<(&String, &String)> {
        self.values.get_key_value(name.strip_prefix("params.")?)
    }

    pub fn fill(&self, value: Value<'_>, wanted: &str) -> Result<String, Fault> {
        let filled = substitute(value.text(wanted)?, |name| {
            let (_, text) = self.lookup(name).ok_or_else(|| self.unknown(name))?;
            self.filled_bytes.set(self.filled_bytes.get() + text.len());
            if self.filled_bytes.get() > MAX_EXPANSION_BYTES {
                let limit = Bytes(MAX_EXPANSION_BYTES as u64);
                return Err(format!("params expand to more than {limit}. Pass long values in files"));
            }
            Ok(Some(text))
        });
        filled.map_err(|cause| value.fault(cause))
    }

    /// No value is ever pasted into shell text, where it would be read as code.
    pub fn shell_text(&self, value: Value<'_>, wanted: &str) -> Result<String, Fault> {
        let text = substitute(value.text(wanted)?, |name| match self.lookup(name) {
            Some((param, _)) => Err(format!(
                "`{{{{ {name} }}}}` is not filled in shell text, where its value would be read as code. \
                 Write \"$param_{param}\""
            )),
            None => Ok(None),
        });
        text.map_err(|cause| value.fault(cause))
    }

    fn unknown(&self, name: &str) -> String {
        let way_out = match self.nearest(name.rsplit('.').next().unwrap_or(name)) {
            Some(known) => format!("Did you mean `{{{{ params.{known} }}}}`?"),
            None if name.starts_with("params.") => "Declare it under `params`".into(),
            None => r#"Write {{ params.NAME }} for a param, or {{ "{{" }} for the braces themselves"#.into(),
        };
        format!("unknown name `{{{{ {name} }}}}`. {way_out}")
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
    lookup: impl Fn(&str) -> Result<Option<&'a String>, String>,
) -> Result<String, String> {
    let mut filled = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find('{') {
        filled.push_str(&rest[..start]);
        rest = &rest[start..];
        let replacement = match placeholder(rest) {
            Some((LITERAL_BRACES, after)) => Some(("{{", after)),
            Some((name, after)) => lookup(name)?.map(|value| (value.as_str(), after)),
            None => None,
        };
        let (piece, after) = replacement.unwrap_or_else(|| rest.split_at(1));
        filled.push_str(piece);
        rest = after;
    }
    filled.push_str(rest);
    Ok(filled)
}

const LITERAL_BRACES: &str = "\"{{\"";

/// If `text` starts with a name or [`LITERAL_BRACES`] in double braces: that, and what follows the braces.
fn placeholder(text: &str) -> Option<(&str, &str)> {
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
