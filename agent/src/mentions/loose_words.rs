//! The words of a command that a scan does not follow, and that matter when its files are to be sent elsewhere. Pure.

use std::collections::BTreeSet;

use super::command::Command;

impl Command<'_> {
    /// Returns each word that could be a path from the working directory, or a glob of such paths.
    pub fn relative_words(&self) -> BTreeSet<String> {
        self.words().into_iter().filter(|word| !word.starts_with('/')).collect()
    }
}
