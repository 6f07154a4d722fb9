//! Checks the characters and the length of each sort of name.

use super::limits::MAX_NAME_BYTES;

/// Brackets mark the items of a pattern, and a slash the tasks of a nested workflow.
const KEPT_FOR_PATTERNS: [char; 3] = ['[', ']', '/'];

const RESERVED_VARIABLE_PREFIX: &str = "HIGHWATER_TASK_";

/// A name that cannot be used. The message quotes it and says what is allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NameError(String);

fn require(holds: bool, name: &str, otherwise: &str) -> Result<(), NameError> {
    if holds { Ok(()) } else { Err(NameError(format!("the name `{name}` {otherwise}"))) }
}

/// Checks the name of a workflow, a kind or a feature, which is only stored and shown.
pub(crate) fn check_label(name: &str) -> Result<(), NameError> {
    if name.trim().is_empty() {
        return Err(NameError("a name cannot be empty. Write one".into()));
    }
    if name.len() > MAX_NAME_BYTES {
        let start: String = name.chars().take(30).collect();
        let (start, length) = (start.escape_debug(), name.len());
        return Err(NameError(format!(
            "the name `{start}…` has {length} bytes, and the limit is {MAX_NAME_BYTES}. Shorten it"
        )));
    }
    if name.contains(char::is_control) {
        return require(false, &name.escape_debug().to_string(), "holds a control character. Remove it");
    }
    Ok(())
}

/// Checks the name of a node or a resource, which must be safe in a URL's path and in `--resource NAME=…`.
pub fn check_name(name: &str) -> Result<(), NameError> {
    check_label(name)?;
    let fits =
        !name.starts_with(['-', '.']) && name.chars().all(|c| c.is_alphanumeric() || "_-.:+@".contains(c));
    require(fits, name, "may hold only letters, digits and _-.:+@, and cannot start with - or a dot")
}

pub(super) fn check_task(name: &str) -> Result<(), NameError> {
    check_label(name)?;
    require(!name.contains(KEPT_FOR_PATTERNS), name, "holds [, ] or /, which are reserved. Use - or _")?;
    require(name.trim() == name, name, "starts or ends with a space. Remove it")?;
    require(!matches!(name, "." | ".."), name, "cannot be part of a URL. Choose another")
}

fn is_word(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub(super) fn check_param(name: &str) -> Result<(), NameError> {
    check_label(name)?;
    require(is_word(name), name, "cannot be part of a variable's name. Use only A-Z, a-z, 0-9 and _")
}

pub(super) fn check_variable(name: &str) -> Result<(), NameError> {
    check_label(name)?;
    let fits = is_word(name) && !name.starts_with(|c: char| c.is_ascii_digit());
    require(fits, name, "is not that of a variable. Use only A-Z, a-z, 0-9 and _, with no digit first")?;
    require(
        !name.starts_with(RESERVED_VARIABLE_PREFIX),
        name,
        "is reserved: Highwater sets HIGHWATER_TASK_*. Rename it",
    )
}

/// Changes `text` as little as possible so that it passes [`check_label`].
pub(crate) fn into_label(text: &str) -> String {
    let text = text.trim().replace(char::is_control, "_");
    if text.is_empty() {
        return "_".into();
    }
    if text.len() <= MAX_NAME_BYTES {
        return text;
    }
    // Long names are mostly paths, which differ at either end.
    let half = (MAX_NAME_BYTES - '…'.len_utf8()) / 2;
    let head = (0..=half).rev().find_map(|end| text.get(..end)).unwrap_or_default();
    let tail = (text.len() - half..).find_map(|start| text.get(start..)).unwrap_or_default();
    format!("{head}…{tail}")
}

/// Changes `text` as little as possible so that it passes [`check_task`].
pub(super) fn into_task(text: &str) -> String {
    let name = into_label(text).replace(KEPT_FOR_PATTERNS, "_");
    if matches!(name.as_str(), "." | "..") { name.replace('.', "_") } else { name }
}
