//! The facts of the data that a command names without declaring it: a file, a glob or a small folder.

use std::fs;
use std::path::{Path, PathBuf};

use highwater_common::link::{FileFacts, FileRole, Mentions};

use crate::files::{FileInspector, FileStamp, add, entry_of, is_own_folder};
use crate::listing::glob;
use crate::outputs::Records;

/// A glob or a folder with more files than this is not looked at. It belongs in `inputs`.
const MOST_FILES: usize = 1000;

pub struct Data<'a> {
    pub workdir: &'a Path,
    /// What a task has made is left out of globs and folders: it may be a later task's, and differ on each run.
    pub records: Option<&'a Records>,
}

impl Data<'_> {
    pub fn is_output(&self, path: &Path) -> bool {
        self.records.is_some_and(|records| records.read(&self.workdir.join(path)).is_some())
    }

    /// The files that a glob matches or a folder holds, from the working directory.
    pub fn files_in(&self, name: &str) -> Option<Vec<(PathBuf, FileStamp)>> {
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
                Ok(found) => files.push((path, FileStamp::of(&found))),
                Err(_) => {}
            }
        }
        Some(files).filter(|files| !files.is_empty())
    }

    pub fn facts_of_all(files: &[(PathBuf, FileStamp)]) -> FileFacts {
        let mut total = FileFacts::default();
        files.iter().for_each(|(name, mark)| add(&mut total, name, mark.facts()));
        total
    }

    /// Drops the data that the attempt has changed: it does not only read that.
    pub fn drop_changed(&self, mentions: &mut Mentions) {
        let mut inspector = FileInspector::new(self.workdir);
        let mut facts = |name: &str| match entry_of(self.workdir, name).is_file() {
            true => inspector.facts(name).ok(),
            false => self.files_in(name).map(|files| Self::facts_of_all(&files)),
        };
        mentions.files.retain(|file| file.role != FileRole::Data || facts(&file.path) == Some(file.facts));
    }
}
