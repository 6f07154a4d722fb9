//! Finds the paths that match a pattern, as a shell with `globstar` would.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use highwater_common::units::Bytes;
use highwater_common::workflow::{MAX_ITEMS, MAX_LISTING_BYTES};

/// One component of a pattern, between two slashes.
#[derive(Debug, PartialEq)]
enum Part<'a> {
    Literal(&'a str),
    Wild(Pattern),
    /// `**` matches any number of folders, and never follows a link.
    Folders,
}

impl<'a> Part<'a> {
    fn parse(text: &'a str) -> Self {
        if text == "**" {
            return Self::Folders;
        } else if !text.contains(['*', '?', '[']) {
            return Self::Literal(text);
        }
        Pattern::new(&in_strict_syntax(text)).map_or(Self::Literal(text), Self::Wild)
    }
}

/// Rewrites the forms that a shell accepts but the glob crate does not: `[^…]`, `a**`, and a `[` that is never closed.
fn in_strict_syntax(mut text: &str) -> String {
    let mut strict = String::new();
    while let Some(first) = text.chars().next() {
        text = &text[first.len_utf8()..];
        let set = text.strip_prefix(['!', '^']).unwrap_or(text);
        // The first member of a set may be a `]`.
        let end = || set.char_indices().skip(1).find(|(_, member)| *member == ']').map(|(end, _)| end);
        match first {
            '*' if strict.ends_with('*') => {}
            '[' => match end() {
                Some(end) => {
                    strict.extend([if set.len() < text.len() { "[!" } else { "[" }, &set[..=end]]);
                    text = &set[end + 1..];
                }
                None => strict.push_str("[[]"),
            },
            other => strict.push(other),
        }
    }
    strict
}

fn parts_of(pattern: &str) -> Vec<Part<'_>> {
    let mut parts: Vec<_> = pattern.split('/').filter(|part| !part.is_empty()).map(Part::parse).collect();
    parts.dedup_by(|a, b| *a == Part::Folders && *b == Part::Folders);
    if parts.last() == Some(&Part::Folders) {
        parts.push(Part::parse("*"));
    }
    parts
}

/// Returns the matching paths, spelt as the pattern is and sorted by their bytes.
pub fn expand(workdir: &Path, pattern: &str) -> io::Result<Vec<String>> {
    let parts = parts_of(pattern);
    let mut walk = Walk { workdir, only_folders: pattern.ends_with('/'), found: Vec::new(), bytes: 0 };
    let mut pending = vec![(PathBuf::from(if pattern.starts_with('/') { "/" } else { "" }), &parts[..])];
    while let Some((path, parts)) = pending.pop() {
        match parts {
            [] => walk.add_match(path)?,
            [Part::Literal(name), rest @ ..] => pending.push((path.join(name), rest)),
            [Part::Wild(wild), rest @ ..] => {
                for entry in walk.entries(&path)? {
                    let name = entry?.file_name();
                    match rest {
                        _ if !matches(wild, &name) => {}
                        [] => walk.add_match(path.join(name))?,
                        _ => pending.push((path.join(name), rest)),
                    }
                }
            }
            [Part::Folders, rest @ ..] => {
                for entry in walk.entries(&path)? {
                    let entry = entry?;
                    let name = entry.file_name();
                    if !name.as_encoded_bytes().starts_with(b".") && entry.file_type()?.is_dir() {
                        pending.push((path.join(name), parts));
                    }
                }
                pending.push((path, rest));
            }
        }
    }
    walk.found.sort_unstable();
    walk.found.dedup();
    Ok(walk.found)
}

/// Divides a pattern into the folder that its matches lie in, spelt as [`expand`] spells it, and the rest.
pub fn split_at_wildcard(pattern: &str) -> (String, &str) {
    let fixed = pattern.trim_end_matches('/').split(['*', '?', '[']).next().unwrap_or_default();
    let (folder, rest) = pattern.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
    let names = folder.split('/').filter(|name| !name.is_empty()).map(|name| format!("{name}/"));
    (pattern.starts_with('/').then(|| "/".to_owned()).into_iter().chain(names).collect(), rest)
}

/// Returns a test of whether a relative path matches a pattern by its spelling, whether or not it exists.
pub fn matcher(pattern: &str) -> impl Fn(&str) -> bool {
    let parts = parts_of(pattern);
    move |path| match_names(&parts, &path.split('/').collect::<Vec<_>>())
}

fn match_names(parts: &[Part], names: &[&str]) -> bool {
    match (parts, names) {
        ([Part::Literal(own), rest @ ..], [name, inner @ ..]) => own == name && match_names(rest, inner),
        ([Part::Wild(wild), rest @ ..], [name, inner @ ..]) => {
            matches(wild, name.as_ref()) && match_names(rest, inner)
        }
        ([Part::Folders, rest @ ..], [name, inner @ ..]) => {
            match_names(rest, names) || (!name.starts_with('.') && match_names(parts, inner))
        }
        _ => parts.is_empty() && names.is_empty(),
    }
}

fn matches(wild: &Pattern, name: &OsStr) -> bool {
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    wild.matches_with(&name.to_string_lossy(), options)
}

/// Returns true if the error means only that the path does not exist.
fn is_dead_end(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}

fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    io::Error::new(error.kind(), format!("{} cannot be read: {error}", path.display()))
}

struct Walk<'a> {
    workdir: &'a Path,
    only_folders: bool,
    found: Vec<String>,
    bytes: usize,
}

impl Walk<'_> {
    /// A folder that may not be read is an error, since it may hold matches.
    fn entries(&self, folder: &Path) -> io::Result<impl Iterator<Item = io::Result<DirEntry>> + use<>> {
        let entries = match fs::read_dir(self.workdir.join(".").join(folder)) {
            Ok(entries) => Some(entries),
            // Most file systems have a `lost+found` at their top, which only root may read.
            Err(error) if is_dead_end(&error) || folder.ends_with("lost+found") => None,
            Err(error) => return Err(unreadable(folder, &error)),
        };
        Ok(entries.into_iter().flatten())
    }

    /// Records a path if it exists. A broken link counts, so that its task fails instead of being silently left out.
    fn add_match(&mut self, path: PathBuf) -> io::Result<()> {
        let full = self.workdir.join(&path);
        let is_wanted = match self.only_folders {
            true => fs::metadata(full).map(|found| found.is_dir()),
            false => fs::symlink_metadata(full).map(|_| true),
        };
        match is_wanted {
            Ok(true) => {}
            Err(error) if !is_dead_end(&error) => return Err(unreadable(&path, &error)),
            _ => return Ok(()),
        }
        let refuse = |cause: String| io::Error::new(ErrorKind::InvalidData, cause);
        let mut path = (path.into_os_string().into_string()).map_err(|name| {
            refuse(format!("it matches {name:?}, whose name is not UTF-8. Rename that file"))
        })?;
        if self.only_folders && !path.ends_with('/') {
            path.push('/');
        }
        self.bytes += path.len();
        self.found.push(path);
        if self.found.len() > MAX_ITEMS {
            Err(refuse(format!("it matches more than {MAX_ITEMS} paths. Use a narrower pattern")))
        } else if self.bytes > MAX_LISTING_BYTES {
            let most = Bytes(MAX_LISTING_BYTES as u64);
            Err(refuse(format!("the paths that it matches come to more than {most}. Use a narrower pattern")))
        } else {
            Ok(())
        }
    }
}
