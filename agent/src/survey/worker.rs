//! What one thread keeps from task to task while it looks at the tasks of a survey.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use highwater_common::link::{Caller, Examinee};
use highwater_common::units::Bytes;
use highwater_common::workflow::Input;

use super::shelf::Shelf;
use crate::mentions::{self, Command};
use crate::successes::Tracked;
use crate::successes::comparison::Comparison;
use crate::successes::format::Decoder;
use crate::successes::site::Site;
use crate::successes::states::find_input;

/// A table is emptied when it has this many entries, since most of them then belong to a single task.
const MOST_REMEMBERED: usize = 1024;
/// An input with at least this many files is looked at once for all the tasks that have it.
const MANY_FILES: usize = 8;

pub struct Worker {
    pub mentions: mentions::Cache,
    pub decoder: Decoder,
    /// The key is the address of an input that the decoder shares, and whether its task takes leftovers. The value
    /// keeps the input alive, so that no other gets its address.
    comparisons: HashMap<(usize, bool), (Arc<Tracked>, Comparison)>,
    /// The key has a task's `workdir`.
    sizes: HashMap<(String, Input), Bytes>,
}

impl Worker {
    pub fn new(caller: &Caller) -> Self {
        Self {
            mentions: mentions::Cache::new(caller),
            decoder: Decoder::default(),
            comparisons: HashMap::new(),
            sizes: HashMap::new(),
        }
    }

    /// Calls `compare`, unless another task has had the same input with the same files.
    pub fn comparison(
        &mut self,
        input: &Arc<Tracked>,
        takes_leftovers: bool,
        compare: impl FnOnce() -> Comparison,
    ) -> Comparison {
        if input.files.len() < MANY_FILES {
            return compare();
        } else if self.comparisons.len() >= MOST_REMEMBERED {
            self.comparisons.clear();
        }
        let key = (Arc::as_ptr(input).addr(), takes_leftovers);
        self.comparisons.entry(key).or_insert_with(|| (input.clone(), compare())).1.clone()
    }

    /// Returns the present size of an input, or `None` if it is missing.
    pub fn size_of(&mut self, case: &Case, input: &Input) -> Option<Bytes> {
        let key = (case.task.workdir.clone(), input.clone());
        if let Some(size) = self.sizes.get(&key) {
            return Some(*size);
        }
        let found = find_input(case.site, input);
        let size = found.iter().map(|file| Bytes(file.stat.size)).reduce(|total, size| total + size)?;
        if found.len() >= MANY_FILES && self.sizes.len() < MOST_REMEMBERED {
            self.sizes.insert(key, size);
        }
        Some(size)
    }
}

/// One task, with all that is needed to look at its files.
pub struct Case<'a> {
    pub task: &'a Examinee,
    pub shelf: &'a Shelf,
    pub site: &'a Site,
    pub command: Command<'a>,
}

impl Case<'_> {
    /// Lets the readers of the task's temporary outputs know of them, even if the list does not call them temporary.
    pub fn note_temporary_outputs(&self) {
        for name in self.task.temporary.iter().filter_map(|index| self.task.outputs.get(*index)) {
            self.shelf.note_temporary(self.site.project_path(Path::new(name)));
        }
    }
}
