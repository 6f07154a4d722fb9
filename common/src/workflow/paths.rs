//! Normalises and checks paths by their spelling alone, without looking at any file.

use std::path::{Path, PathBuf};

use super::limits::MAX_PATH_BYTES;
use super::placeholders;

/// A stand-in for a run directory that is not known. No path can name it, and `..` can climb out of it.
const UNKNOWN_DIRECTORY: &str = "\0/\0/\0/\0";

/// Resolves `.`, `..` and repeated or trailing slashes in a task's `path`. No link is followed.
///
/// The result is relative to the run directory, which is itself `.`, unless `path` or `workdir` is absolute.
pub fn resolve(workdir: &str, path: &str) -> PathBuf {
    match join(&[workdir, path]).as_str() {
        "" => ".".into(),
        "/" => "/".into(),
        joined => joined.trim_end_matches('/').into(),
    }
}

/// Resolves each path against the one before. Every component of the result ends in a slash, so that a folder's path
/// is a prefix of the paths inside it.
pub(super) fn join(paths: &[&str]) -> String {
    let paths = &paths[paths.iter().rposition(|path| path.starts_with('/')).unwrap_or(0)..];
    let mut joined = String::with_capacity(paths.iter().map(|path| path.len() + 1).sum());
    if paths.first().is_some_and(|path| path.starts_with('/')) {
        joined.push('/');
    }
    for part in paths.iter().flat_map(|path| path.split('/')) {
        match part {
            "" | "." => {}
            ".." if joined == "/" => {}
            ".." if !(joined.is_empty() || joined == "../" || joined.ends_with("/../")) => {
                joined.pop();
                joined.truncate(joined.rfind('/').map_or(0, |slash| slash + 1));
            }
            _ => joined.extend([part, "/"]),
        }
    }
    joined
}

pub(super) fn check_path(path: &str) -> Result<(), String> {
    match path.len() {
        0 => Err("the path is empty. Name a file or a folder".into()),
        1..=MAX_PATH_BYTES => Ok(()),
        length => Err(format!("the path has {length} bytes, and the limit is {MAX_PATH_BYTES}. Shorten it")),
    }
}

/// Turns every spelling of a path into the same key.
pub(super) struct RunDirectory(String);

impl RunDirectory {
    pub fn new(directory: Option<&Path>) -> Self {
        Self(directory.map_or(UNKNOWN_DIRECTORY.into(), |path| path.to_string_lossy().into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn key(&self, workdir: &str, path: &str) -> String {
        join(&[&self.0, workdir, path])
    }
}

/// Refuses paths outside the working directory, which the sandbox of a trial or a sample could not stand in for.
pub(super) fn check_inside<'a>(mut paths: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let is_outside = |path: &&str| {
        path.starts_with('/') || path.split('/').any(|part| part == "..") || join(&[path]).is_empty()
    };
    if let Some(path) = paths.find(is_outside) {
        let path = placeholders::as_written(path);
        return Err(format!(
            "`{path}` is not inside its working directory, so a trial could not do without it. Change `workdir`"
        ));
    }
    Ok(())
}
