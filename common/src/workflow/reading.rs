//! What a task may read without declaring it: the files that its command names, and its parents' outputs.

use super::model::{Command, Settings};
use super::patterns::{Pattern, Role};
use super::view::TaskView;
use crate::ids::TaskId;

fn texts_of(command: &Command) -> Vec<String> {
    match command {
        Command::Shell(text) => vec![text.clone()],
        Command::Argv(words) => {
            words.iter().map(|word| String::from_utf8_lossy(word.as_bytes()).into()).collect()
        }
        Command::Pipe(_) | Command::Spark(_) => Vec::new(),
    }
}

impl<'a> TaskView<'a> {
    /// Its shell text and its arguments. A `split` is reused as a whole, so its members have all of its texts.
    pub fn command_texts(self) -> Vec<String> {
        if let (Some(Role::Part(_) | Role::Join(_)), Some(group)) = (self.role(), self.group()) {
            return group.command_texts();
        }
        let mut texts = Vec::new();
        for task in [self].into_iter().chain(self.steps()) {
            texts.extend(task.shell().into_iter().flatten().cloned());
            texts.extend(task.command().into_iter().flat_map(texts_of));
        }
        if let Some(Pattern::Split(split)) = self.pattern() {
            texts.extend(split.join.iter().flat_map(texts_of));
        }
        texts.extend(self.spark().iter().flat_map(|spark| spark.file_texts()));
        texts
    }

    /// The tasks that it waits for. Those of a group are the ones that it had before it was expanded.
    pub fn written_parents(self) -> &'a [TaskId] {
        self.workflow.former_parents.get(&self.id()).map_or(self.parents(), Vec::as_slice)
    }

    /// The tasks that it, or a group that it is in, waits for as a whole and not item by item.
    pub fn whole_parents(self) -> impl Iterator<Item = Self> {
        self.lineage().filter(|task| task.is_written()).flat_map(move |task| {
            let parents = task.written_parents().iter().filter(move |parent| !task.only_follows(**parent));
            parents.map(move |parent| self.workflow.task(*parent))
        })
    }

    /// Whether it declares any output, itself or in a file that it uses.
    pub fn has_any_output(self) -> bool {
        let has_own = |settings: &Settings| settings.outputs.as_ref().is_some_and(|paths| !paths.is_empty());
        !self.outputs().is_empty() || self.task.all_settings().any(has_own)
    }
}
