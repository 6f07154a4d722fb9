//! Turns the paths that a task spells into project paths, which stay the same when the project is moved.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use highwater_common::s3::{Found, Object};
use highwater_common::workflow::remote::is_object;
use highwater_common::workflow::{Input, normalize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A working directory within its project.
#[derive(Debug)]
pub struct Site {
    root: PathBuf,
    workdir: PathBuf,
    /// The working directory as a project path.
    from_root: PathBuf,
    real_root: OnceCell<PathBuf>,
    real_folders: RefCell<HashMap<PathBuf, PathBuf>>,
    /// What is in S3 at the task's inputs and outputs. Their local copies say nothing, and need not exist.
    objects: RefCell<HashMap<Input, Vec<Object>>>,
}

impl Site {
    /// Both paths are absolute. `workdir` is `root` joined with the task's own `workdir`, and is not normalised.
    pub fn new(root: &Path, workdir: &Path) -> Self {
        Self {
            root: normalize(root),
            workdir: workdir.into(),
            from_root: normalize(workdir.strip_prefix(root).unwrap_or(workdir)),
            real_root: OnceCell::new(),
            real_folders: RefCell::default(),
            objects: RefCell::default(),
        }
    }

    pub fn add_objects(&self, found: impl IntoIterator<Item = (Input, Found)>) {
        self.objects.borrow_mut().extend(found.into_iter().map(|(input, found)| (input, found.objects)));
    }

    pub fn forget_objects(&self) {
        self.objects.borrow_mut().clear();
    }

    pub fn objects_at(&self, input: &Input) -> Vec<Object> {
        self.objects.borrow().get(input).cloned().unwrap_or_default()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn workdir(&self) -> &Path {
        &self.workdir
    }

    pub fn workdir_from_root(&self) -> String {
        as_text(self.from_root.clone())
    }

    /// `spelt` is absolute, or relative to the working directory. The run directory itself is `.`. An object in S3
    /// has the same project path from every working directory.
    pub fn project_path(&self, spelt: &Path) -> String {
        let is_at_root = self.from_root.as_os_str().is_empty() || spelt.to_str().is_some_and(is_object);
        let mut path = if is_at_root { normalize(spelt) } else { normalize(&self.from_root.join(spelt)) };
        if path.is_absolute()
            && let Ok(inside) = path.strip_prefix(&self.root)
        {
            path = inside.into();
        }
        if path.as_os_str().is_empty() { ".".into() } else { as_text(path) }
    }

    /// Returns the name under which a path or a pattern is listed.
    pub fn name(&self, spelt: &str) -> String {
        if spelt.starts_with('/') { self.project_path(Path::new(spelt)) } else { spelt.into() }
    }

    /// Returns the [`super::FileState::target`] of the file at `full`, whose project path is `path`.
    pub fn target(&self, full: &Path, path: &str) -> Option<[u64; 2]> {
        let real = self.real(full)?;
        let root = self.real_root.get_or_init(|| fs::canonicalize(&self.root).unwrap_or_default());
        if as_text(real.clone()) == as_text(normalize(&root.join(path))) {
            return None;
        }
        let (steps_up, rest) = (0..)
            .zip(root.ancestors())
            .find_map(|(steps, above)| Some((steps, real.strip_prefix(above).ok()?)))?;
        Some([xxh3_64(real.as_os_str().as_bytes()), xxh3_64_with_seed(rest.as_os_str().as_bytes(), steps_up)])
    }

    fn real(&self, full: &Path) -> Option<PathBuf> {
        let (Some(folder), Some(name), false) = (full.parent(), full.file_name(), full.is_symlink()) else {
            return fs::canonicalize(full).ok();
        };
        let mut real_folders = self.real_folders.borrow_mut();
        if !real_folders.contains_key(folder) {
            real_folders.insert(folder.into(), fs::canonicalize(folder).ok()?);
        }
        Some(real_folders[folder].join(name))
    }
}

/// Writes each byte that is not UTF-8 as an escape such as `\xff`.
fn as_text(path: PathBuf) -> String {
    String::from_utf8(path.into_os_string().into_vec()).unwrap_or_else(|error| {
        let mut text = String::new();
        for chunk in error.as_bytes().utf8_chunks() {
            text.push_str(chunk.valid());
            for byte in chunk.invalid() {
                _ = write!(text, "\\x{byte:02x}");
            }
        }
        text
    })
}

/// Returns a project path, and then each folder that it lies in.
pub fn with_folders_above(path: &str) -> impl Iterator<Item = &str> {
    let path = path.trim_end_matches('/');
    std::iter::successors(Some(path), |path| path.rsplit_once('/').map(|(folder, _)| folder))
        .filter(|path| !path.is_empty())
}
