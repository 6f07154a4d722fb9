//! The facts of the data that a command names without declaring it: a file, a glob or a small folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::link::FileFacts;

use crate::files::{Stat, add, is_own_folder};
use crate::listing::glob;
use crate::outputs::Records;

/// A glob or a folder with more files than this is not looked at. It belongs in `inputs`.
const MOST_FILES: usize = 1000;

/// The files that a glob matches or a folder holds, with paths from the working directory.
pub type DataFiles = Arc<[(PathBuf, Stat)]>;

pub struct Data<'a> {
    pub workdir: &'a Path,
    /// The outputs on record are left out of globs and folders, since a later task may make them anew on each run.
    pub records: Option<&'a Records>,
}

impl Data<'_> {
    pub fn is_output(&self, path: &Path) -> bool {
        self.records.is_some_and(|records| records.read(&self.workdir.join(path)).is_some())
    }

    /// Returns the files that a glob matches or a folder holds, with paths from the working directory.
    pub fn files_in(&self, name: &str) -> Option<Vec<(PathBuf, Stat)>> {
        let tops = if name.contains(['*', '?']) {
            glob::expand(self.workdir, name).ok()?
        } else {
            vec![name.into()]
        };
        let (mut due, mut files, mut count): (Vec<_>, _, _) =
            (tops.iter().map(PathBuf::from).collect(), Vec::new(), 0);
        while let Some(path) = due.pop() {
            count += 1;
            if count + due.len() > MOST_FILES {
                return None;
            }
            let is_passed_over = path.file_name().is_some_and(|it| is_own_folder(it) || it == "__pycache__");
            match fs::metadata(self.workdir.join(&path)) {
                _ if is_passed_over || self.is_output(&path) => {}
                Ok(found) if found.is_dir() => {
                    let entries = fs::read_dir(self.workdir.join(&path)).into_iter().flatten().flatten();
                    due.extend(entries.take(MOST_FILES).map(|entry| path.join(entry.file_name())));
                }
                Ok(found) => files.push((path, Stat::of(&found))),
                Err(_) => {}
            }
        }
        Some(files).filter(|files| !files.is_empty())
    }

    pub fn facts_of_all(files: &[(PathBuf, Stat)]) -> FileFacts {
        let mut total = FileFacts::default();
        for (name, stat) in files {
            add(&mut total, name, stat.stamp().facts());
        }
        total
    }
}
