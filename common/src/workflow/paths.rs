//! Normalises and checks paths by their spelling alone, without looking at any file.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::limits::MAX_PATH_BYTES;
use super::{placeholders, remote};

/// A stand-in for a run directory that is not known. No path can name it, and `..` can climb out of it.
const UNKNOWN_DIRECTORY: &str = "\0/\0/\0/\0";

/// Resolves `.`, `..` and repeated or trailing slashes in a task's `path`. No link is followed.
///
/// The result is relative to the run directory, which is itself `.`, unless `path` or `workdir` is absolute.
pub fn resolve(workdir: &str, path: &str) -> PathBuf {
    let resolved = normalize(&Path::new(workdir).join(path));
    if resolved.as_os_str().is_empty() { ".".into() } else { resolved }
}

/// Resolves `.`, `..` and repeated or trailing slashes in any path. The current folder becomes the empty path.
pub fn normalize(path: &Path) -> PathBuf {
    let mut bytes = join_bytes(&[path.as_os_str().as_bytes()]);
    if bytes != b"/" {
        bytes.pop();
    }
    OsString::from_vec(bytes).into()
}

/// Resolves each path against the one before. Every component of the result ends in a slash, so that a folder's path
/// is a prefix of the paths inside it.
pub(super) fn join(paths: &[&str]) -> String {
    // The text is cut only at slashes, so it is still UTF-8.
    String::from_utf8(join_bytes(paths)).unwrap_or_default()
}

fn join_bytes(paths: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let last_absolute = paths.iter().rposition(|path| path.as_ref().starts_with(b"/"));
    let paths = paths[last_absolute.unwrap_or(0)..].iter().map(AsRef::as_ref);
    let mut joined = Vec::with_capacity(paths.clone().map(|path| path.len() + 1).sum());
    if last_absolute.is_some() {
        joined.push(b'/');
    }
    for part in paths.flat_map(|path| path.split(|byte| *byte == b'/')) {
        match part {
            b"" | b"." => {}
            b".." if joined == b"/" => {}
            b".." if !(joined.is_empty() || joined == b"../" || joined.ends_with(b"/../")) => {
                joined.pop();
                joined.truncate(joined.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1));
            }
            _ => {
                joined.extend_from_slice(part);
                joined.push(b'/');
            }
        }
    }
    joined
}

/// Spells a `path` of a task that works in `theirs` for a task that works in `ours`. It stays relative where it can.
///
/// `directory` is the run directory, which is needed where `ours` lies outside it.
pub(super) fn as_seen_from(ours: &str, theirs: &str, path: &str, directory: Option<&str>) -> String {
    if ours == theirs || path.starts_with('/') || remote::is_remote(path) {
        return path.into();
    }
    let (base, target) = (join(&[ours]), join(&[theirs, path]));
    let (base_parts, parts) = (base.split_inclusive('/'), target.split_inclusive('/'));
    let shared = base_parts.clone().zip(parts.clone()).take_while(|(one, other)| one == other).count();
    let to_leave = base_parts.skip(shared);
    let mut seen = if target.starts_with('/') {
        target.clone()
    } else if to_leave.clone().any(|part| matches!(part, "/" | "../")) {
        // Without a run directory there is no such path, and the task then fails for a missing input.
        join(&[directory.unwrap_or("/(the run's own folder)"), &target])
    } else {
        to_leave.map(|_| "../").chain(parts.skip(shared)).collect()
    };
    if seen.is_empty() {
        seen.push_str("./");
    }
    if !path.ends_with('/') && seen != "/" {
        seen.pop();
    }
    seen
}

pub(crate) fn check_path(path: &str) -> Result<(), String> {
    match path.len() {
        0 => Err("the path is empty. Name a file or a folder".into()),
        1..=MAX_PATH_BYTES => Ok(()),
        length => Err(format!("the path has {length} bytes, and the limit is {MAX_PATH_BYTES}. Shorten it")),
    }
}

/// Checks an input, an output or a source of items. It may stand for a URL, and may still have placeholders.
pub(super) fn check_file_path(path: &str) -> Result<(), String> {
    check_path(path)?;
    if placeholders::has_placeholders(path) {
        return remote::check(&placeholders::fill(path, |_, _| Some("_")));
    }
    remote::check(path)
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
        join(&[&self.0, if remote::is_remote(path) { "" } else { workdir }, path])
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
