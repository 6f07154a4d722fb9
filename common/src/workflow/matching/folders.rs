//! Finds the outputs that a glob with `**` may reach into: those that look like folders but have no final slash.

use std::collections::BTreeMap;

use super::index::{Matches, PathIndex};
use super::pattern::PathPattern;

/// Extensions that tools commonly give to folders. Any other extension is taken to mark a file, or else every task that
/// reads `**/*.txt` would wait for every other task that has an output.
const FOLDER_EXTENSIONS: [&str; 10] =
    ["d", "delta", "gdb", "ht", "lance", "mt", "n5", "orc", "parquet", "zarr"];

/// The outputs that are likely to be folders, by their extension.
#[derive(Debug, Default)]
pub(crate) struct LikelyFolders<T>(BTreeMap<Option<&'static str>, PathIndex<T>>);

impl<T> LikelyFolders<T> {
    pub fn among<'a>(outputs: impl Iterator<Item = (&'a PathPattern, T)>) -> Self {
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for (output, value) in outputs.filter(|(output, _)| !output.is_folder) {
            let extension = FOLDER_EXTENSIONS.into_iter().find(|known| output.extension() == Some(known));
            if extension == output.extension() {
                folders.entry(extension).or_default().push((output.to_folder(), value));
            }
        }
        Self(folders.into_iter().map(|(extension, all)| (extension, PathIndex::from_iter(all))).collect())
    }

    /// Returns the values of the folders in which `input` could match something, if it has a `**`.
    pub fn search(&self, input: &PathPattern) -> Matches<'_, T> {
        let mut all = Matches { values: Vec::new(), excess_work: 0 };
        if !input.has_any_depth() {
            return all;
        }
        for (extension, index) in &self.0 {
            // An output with the input's own extension is the sort of thing that it reads, and not a folder of them.
            if extension.is_none() || *extension != input.extension() {
                let matches = index.search(input);
                all.values.extend(matches.values);
                all.excess_work += matches.excess_work;
            }
        }
        all
    }
}
