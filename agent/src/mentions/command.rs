//! A command with its surroundings, and the words in it that could be paths. Pure.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use highwater_common::link::Caller;
use highwater_common::workflow::{Container, Input, normalize};
use memchr::memmem;

use super::words;
use crate::files::digest;

/// Files in these folders belong to the machine, and not to the workflow.
const SYSTEM_FOLDERS: [&str; 13] = [
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/sbin",
    "/usr/share",
];
pub struct Command<'a> {
    pub workdir: &'a Path,
    pub texts: &'a [String],
    /// The variables for the workflow's params, unless they are in `env`.
    pub param_variables: &'a [(String, String)],
    /// What the workflow sets, on top of the caller's environment.
    pub env: &'a [(String, String)],
    pub caller: &'a Caller,
    pub container: Option<&'a Container>,
    /// True if the task has a conda environment or a venv.
    pub has_packages: bool,
    pub inputs: &'a [Input],
    pub outputs: &'a [String],
}

impl Command<'_> {
    /// Returns the variables that the workflow sets. Later entries win.
    pub(super) fn own_variables(&self) -> impl DoubleEndedIterator<Item = &(String, String)> {
        self.param_variables.iter().chain(self.env)
    }

    pub(super) fn own_variable(&self, name: &str) -> Option<&str> {
        self.own_variables().rfind(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// Returns the value that the command finds for a param.
    pub fn param(&self, name: &str) -> Option<&str> {
        let found = self.own_variables().rfind(|(own, _)| own.strip_prefix("param_") == Some(name));
        found.map(|(_, value)| value.as_str())
    }

    pub(super) fn variable(&self, name: &str) -> Option<String> {
        if name == "PWD" {
            return Some(".".into());
        }
        let inherited = || Some(String::from_utf8_lossy(self.inherited(name)?).into());
        self.own_variable(name).map(String::from).or_else(inherited)
    }

    fn inherited(&self, name: &str) -> Option<&[u8]> {
        let found = self.caller.environment.iter().rfind(|(own, _)| own.as_bytes() == name.as_bytes());
        found.map(|(_, value)| value.as_bytes())
    }

    /// Returns a digest of one of the caller's variables. If the run directory is given, its path does not count
    /// where the value has it.
    pub fn digest_of_inherited(&self, name: &str, directory: Option<&Path>) -> Option<u64> {
        let directory = directory.map(|path| path.as_os_str().as_bytes()).filter(|path| path.len() > 1);
        let (mut parts, mut rest) = (vec![name.as_bytes(), b"="], self.inherited(name)?);
        while let Some((start, path)) = directory.and_then(|path| Some((memmem::find(rest, path)?, path))) {
            // No variable has a NUL, so that can stand for the directory.
            parts.extend([&rest[..start], b"\0"]);
            rest = &rest[start + path.len()..];
        }
        parts.push(rest);
        Some(digest(&parts))
    }

    /// Returns the folders in a variable such as `PATH`, without the system's.
    pub(super) fn search_path(&self, name: &str) -> Vec<String> {
        let folders = self.variable(name).unwrap_or_default();
        folders
            .split(':')
            .filter(|it| !it.is_empty() && !is_system(Path::new(it)))
            .map(String::from)
            .collect()
    }

    pub(super) fn words(&self) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        for text in self.texts {
            all.append(&mut words::paths(text, &|name| self.variable(name)));
        }
        if self.texts.iter().any(|text| text.contains("python")) {
            all.extend(words::python_modules(&self.texts.join(" ")));
        }
        // The environment has its own, so those on the caller's `PATH` are not run.
        if self.has_packages {
            all.retain(|word| {
                !matches!(
                    word.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'),
                    "python" | "pip"
                )
            });
        }
        if all.contains("make") {
            all.extend(["GNUmakefile", "Makefile", "makefile"].map(String::from));
        }
        all
    }

    /// Returns the path without needless dots and slashes, and relative to the working directory if it lies inside
    /// that.
    pub(super) fn name<'a>(&self, path: &'a str) -> Cow<'a, str> {
        if path.split('/').all(|part| !matches!(part, "" | ".")) {
            return path.into();
        }
        let path: PathBuf = Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
        let inside = path.is_absolute().then(|| path.strip_prefix(normalize(self.workdir)).ok()).flatten();
        inside.unwrap_or(&path).to_string_lossy().into_owned().into()
    }
}

/// Returns true for a word that the shell would look for on the `PATH`.
pub fn may_be_program(word: &str) -> bool {
    !word.contains(['/', ' '])
}

/// A lone star is more often SQL or arithmetic, and `**` could lead through a whole file system.
pub fn is_glob(word: &str) -> bool {
    word.contains(['*', '?'])
        && word.contains(['.', '/'])
        && !word.contains("**")
        && !word.contains(' ')
        && !is_system(Path::new(word))
}

pub fn is_system(path: &Path) -> bool {
    let is_data = || path.starts_with("/dev/shm") || path.starts_with("/run/media");
    path.is_absolute() && !is_data() && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
