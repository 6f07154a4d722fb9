//! Matching inputs with outputs, by the spelling of their paths alone.

use std::path::{Path, PathBuf};

use super::limits::MAX_PATH_BYTES;
use crate::ids::TaskId;

/// Stands for a run directory that is not known. No path can name it, and `..` can climb out of it.
const UNKNOWN_DIRECTORY: &str = "\0/\0/\0/\0";

/// A task's `path` with `.`, `..` and repeated or trailing slashes worked out, and no link followed.
///
/// It is relative to the run directory, which is itself `.`, unless `path` or `workdir` is absolute.
pub fn resolve(workdir: &str, path: &str) -> PathBuf {
    match join(&[workdir, path]).as_str() {
        "" => ".".into(),
        "/" => "/".into(),
        joined => joined.trim_end_matches('/').into(),
    }
}

/// Each of `paths` from the one before. Every part ends in a slash, so a folder is a prefix of what it holds.
fn join(paths: &[&str]) -> String {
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

    pub fn key(&self, workdir: &str, path: &str) -> String {
        join(&[&self.0, workdir, path])
    }
}

pub(super) struct Output {
    pub key: String,
    pub task: TaskId,
    /// Among the task's outputs.
    pub position: usize,
}

/// Every output that is not inside another, sorted so that what a folder holds lies together.
pub(super) struct Outputs {
    sorted: Vec<Output>,
    /// For each, the index of the next one that belongs to another task.
    next_task: Vec<usize>,
}

impl Outputs {
    /// Calls `clash` with each output that is, or holds, an output of another task, and with that one.
    pub fn new(mut sorted: Vec<Output>, mut clash: impl FnMut(&Output, &Output)) -> Self {
        sorted.sort_by(|one, other| one.key.cmp(&other.key));
        sorted.dedup_by(|inner, outer| {
            let is_inside = inner.key.starts_with(&outer.key);
            if is_inside && inner.task != outer.task {
                clash(outer, inner);
            }
            is_inside
        });
        let mut next_task = Vec::with_capacity(sorted.len());
        for run in sorted.chunk_by(|one, other| one.task == other.task) {
            let end = next_task.len() + run.len();
            next_task.resize(end, end);
        }
        Self { sorted, next_task }
    }

    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    /// The tasks that write the file with this key, a folder that holds it, or anything inside it.
    pub fn writers(&self, key: String) -> impl Iterator<Item = TaskId> {
        let first = self.sorted.partition_point(|output| output.key < key);
        let around = self.sorted[..first].last().filter(|output| key.starts_with(&output.key));
        let inside = std::iter::successors(Some(first), |index| self.next_task.get(*index).copied())
            .map_while(move |index| self.sorted.get(index).filter(|output| output.key.starts_with(&key)));
        around.into_iter().chain(inside).map(|output| output.task)
    }
}

/// For paths that must have a counterpart in a stand-in for the working directory.
pub(super) fn check_inside<'a>(mut paths: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let is_outside = |path: &&str| {
        path.starts_with('/') || path.split('/').any(|part| part == "..") || join(&[path]).is_empty()
    };
    paths.find(is_outside).map_or(Ok(()), |path| {
        let path = super::holes::shown(path);
        Err(format!("`{path}` is not inside its working directory, so a trial could not do without it. Change `workdir`"))
    })
}
