//! Finds the successes that made a path, among those of all the workflows in a run directory.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use super::entry::{FileState, Success, Tracked};
use super::format::{Decoder, Depth};
use super::list::{self, List};
use super::site::Site;
use super::states::{Likeness, likeness};
use crate::files::Stat;

pub struct Makers {
    site: Site,
    successes: Vec<Success>,
    /// For the project path of each output, indexes into `successes`.
    by_output: HashMap<String, Vec<usize>>,
}

impl Makers {
    /// Reads every list in a run directory, which must be an absolute path. It changes nothing.
    pub fn read(directory: &Path) -> Self {
        let mut successes = Vec::new();
        for folder in fs::read_dir(list::lists_in(directory)).into_iter().flatten().flatten() {
            let (list, mut decoder) = (List::read(&folder.path()), Decoder::default());
            successes
                .extend(list.successes().filter_map(|slot| list.decode(slot, &mut decoder, Depth::Whole)));
        }
        let mut by_output = HashMap::<String, Vec<usize>>::new();
        for (index, success) in successes.iter().enumerate() {
            for path in success.outputs.iter().filter_map(Tracked::output_path) {
                by_output.entry(path.into()).or_default().push(index);
            }
        }
        Self { site: Site::new(directory, directory), successes, by_output }
    }

    pub fn all(&self) -> &[Success] {
        &self.successes
    }

    /// Returns the project path of a path that is absolute, or relative to the run directory.
    pub fn project_path(&self, path: &Path) -> String {
        self.site.project_path(path)
    }

    /// Returns the successes with an output that a project path is or lies in. Those with the innermost output come
    /// first, and among them the newest.
    pub fn of(&self, path: &str) -> Vec<&Success> {
        let mut found = Vec::new();
        for output in Path::new(path).ancestors().filter_map(|it| self.by_output.get(it.to_str()?)) {
            let start = found.len();
            found.extend(output.iter().map(|index| &self.successes[*index]));
            found[start..].sort_by_key(|success| std::cmp::Reverse(success.ended_ns));
        }
        found
    }

    /// Returns whether a file is still as a success lists it, or `None` if it is missing.
    pub fn is_unchanged(&self, file: &FileState) -> Option<bool> {
        let path = self.site.root().join(&file.path);
        let found = fs::metadata(&path).ok()?;
        Some(file.is_folder() || likeness(&self.site, file, &path, &Stat::of(&found)) != Likeness::Different)
    }
}
