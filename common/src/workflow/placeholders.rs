//! Placeholders: the `{{ … }}` whose values are known only when a group is expanded.
//!
//! A placeholder is stored as a name between two NULs. Users' text cannot contain a NUL, so a value is never mistaken
//! for a placeholder. The name is prefixed with its file's depth of nesting under `use`, because a param can pass an
//! item down to a file that has items of the same name.
//!
//! A placeholder in a path may have a letter before its depth, which says what to do with a value that is a URL.

use super::remote;
use crate::text::OsText;

const MARK: char = '\0';
/// The placeholder starts a path, so a URL becomes its local path.
const STARTS_PATH: char = 'p';
/// The placeholder is inside a URL, so another URL loses its scheme.
const IN_URL: char = 'u';

/// Turns a URL into its local path, and marks the placeholders whose values may turn out to be URLs.
pub(super) fn with_local_path(text: &str) -> String {
    let path = remote::local_path(text);
    let is_url = remote::is_remote(&path);
    if !has_placeholders(&path) {
        return path.into();
    }
    let mut marked = String::with_capacity(path.len() + 1);
    for (index, piece) in path.split(MARK).enumerate() {
        if index % 2 == 0 {
            marked.push_str(piece);
            continue;
        }
        let letter = if marked.is_empty() { Some(STARTS_PATH) } else { is_url.then_some(IN_URL) };
        marked.push(MARK);
        marked.extend(letter);
        marked.push_str(if letter.is_some() { without_letter(piece) } else { piece });
        marked.push(MARK);
    }
    marked
}

fn without_letter(placeholder: &str) -> &str {
    placeholder.strip_prefix([STARTS_PATH, IN_URL]).unwrap_or(placeholder)
}

pub(super) fn placeholder(depth: usize, name: &str) -> String {
    format!("{MARK}{depth}:{name}{MARK}")
}

pub(super) fn has_placeholders(text: &str) -> bool {
    text.contains(MARK)
}

/// Returns the text before the first placeholder.
pub(super) fn start(text: &str) -> &str {
    text.split(MARK).next().unwrap_or_default()
}

/// Returns the depth and name of each placeholder.
pub(super) fn names(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split(MARK).skip(1).step_by(2).filter_map(parse)
}

fn parse(placeholder: &str) -> Option<(usize, &str)> {
    let (depth, name) = without_letter(placeholder).split_once(':')?;
    Some((depth.parse().ok()?, name))
}

/// Replaces each placeholder for which `value` has a text, and leaves the others in place.
pub(super) fn fill<T: AsRef<str>>(text: &str, value: impl Fn(usize, &str) -> Option<T>) -> String {
    fill_with_capacity(text, filled_length(text, &value), value)
}

/// Like [`fill`], for a caller that knows the [`filled_length`]. A run may hold millions of filled texts, so none
/// should have spare capacity.
pub(super) fn fill_with_capacity<T: AsRef<str>>(
    text: &str,
    length: usize,
    value: impl Fn(usize, &str) -> Option<T>,
) -> String {
    let mut filled = String::with_capacity(length);
    for_each_piece(text, value, |piece| filled.push_str(piece));
    filled
}

/// Returns the length of what [`fill`] would return, without making it.
pub(super) fn filled_length<T: AsRef<str>>(text: &str, value: impl Fn(usize, &str) -> Option<T>) -> usize {
    let mut length = 0;
    for_each_piece(text, value, |piece| length += piece.len());
    length
}

fn for_each_piece<T: AsRef<str>>(
    text: &str,
    value: impl Fn(usize, &str) -> Option<T>,
    mut visit: impl FnMut(&str),
) {
    for (index, piece) in text.split(MARK).enumerate() {
        let is_between_marks = index % 2 == 1;
        if is_between_marks && let Some((depth, name)) = parse(piece) {
            match value(depth, name) {
                Some(value) if piece.starts_with(STARTS_PATH) => visit(&remote::local_path(value.as_ref())),
                Some(value) if piece.starts_with(IN_URL) => visit(remote::without_scheme(value.as_ref())),
                Some(value) => visit(value.as_ref()),
                None => visit(&format!("{MARK}{piece}{MARK}")),
            }
        } else {
            visit(piece);
        }
    }
}

/// Turns placeholders back into the `{{ name }}` that the user wrote.
pub fn as_written(text: &str) -> String {
    fill(text, |_, name| Some(format!("{{{{ {name} }}}}")))
}

/// Puts one text in the place of every placeholder.
pub fn fill_all(text: &str, value: &str) -> String {
    fill(text, |_, _| Some(value))
}

/// Returns a glob that matches only this text.
pub fn escape_glob(text: &str) -> String {
    let mut glob = String::with_capacity(text.len());
    for c in text.chars() {
        if "*?[".contains(c) { glob.extend(['[', c, ']']) } else { glob.push(c) }
    }
    glob
}

/// Fills the placeholders of a text that needs one value for each. `values` gives those for a name such as
/// `inputs.reads`. An error is a phrase about the task.
pub fn fill_one<'a>(text: &str, values: &dyn Fn(&str) -> &'a [String]) -> Result<String, String> {
    match names(text).find(|(_, name)| values(name).len() != 1) {
        Some((_, name)) => Err(format!(
            "`{}` needs one path for `{{{{ {name} }}}}`, which has {}. Only an argument by itself can stand for \
             several or none",
            as_written(text),
            values(name).len()
        )),
        None => Ok(fill(text, |_, name| values(name).first())),
    }
}

/// Like [`fill_one`], for a list of arguments. An argument that is just one placeholder becomes all its values.
pub fn fill_arguments<'a>(
    arguments: &[OsText],
    values: &dyn Fn(&str) -> &'a [String],
) -> Result<Vec<OsText>, String> {
    let mut filled = Vec::with_capacity(arguments.len());
    for argument in arguments {
        match argument {
            OsText::Text(text) => match only_name(text) {
                Some((_, name)) => filled.extend(values(name).iter().map(|value| value.as_str().into())),
                None => filled.push(fill_one(text, values)?.into()),
            },
            OsText::Raw(_) => filled.push(argument.clone()),
        }
    }
    Ok(filled)
}

/// Returns the depth and name of the placeholder that is all of this text, if there is one.
pub(super) fn only_name(text: &str) -> Option<(usize, &str)> {
    parse(text.strip_prefix(MARK)?.strip_suffix(MARK).filter(|inside| !inside.contains(MARK))?)
}
