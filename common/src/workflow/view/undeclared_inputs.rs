//! What a task may read without declaring it: the files that its command names, and its parents' outputs.

use super::task_view::TaskView;
use crate::ids::TaskId;
use crate::workflow::model::{Command, Pattern, Role, Settings};
use crate::workflow::placeholders;

impl<'a> TaskView<'a> {
    /// Returns a command's shell text or its arguments, with the task's named paths filled in. Globs stay as they are.
    pub fn texts_of(self, command: &Command) -> Vec<String> {
        let words = match command {
            Command::Shell(text) => return vec![text.clone()],
            Command::Argv(words) => words,
            Command::Pipe(_) | Command::Spark(_) => return Vec::new(),
        };
        self.with_named_paths(words.iter().map(|word| String::from_utf8_lossy(word.as_bytes()).into()))
    }

    fn with_named_paths(self, words: impl Iterator<Item = String>) -> Vec<String> {
        let paths =
            |name: &str| self.paths_named(name).iter().map(|path| path.text().to_owned()).collect::<Vec<_>>();
        let mut texts = Vec::new();
        for word in words {
            match placeholders::only_name(&word) {
                Some((_, name)) => texts.extend(paths(name)),
                None => texts.push(placeholders::fill(&word, |_, name| Some(paths(name).join(" ")))),
            }
        }
        texts
    }

    /// Returns the task's shell text and arguments. A `split` is reused as a whole, so its members return the group's.
    pub fn command_texts(self) -> Vec<String> {
        if let (Some(Role::Part(_) | Role::Join(_)), Some(group)) = (self.role(), self.group()) {
            return group.command_texts();
        }
        let mut texts = Vec::new();
        for task in [self].into_iter().chain(self.steps()) {
            texts.extend(task.shell().into_iter().flatten().cloned());
            texts.extend(task.command().into_iter().flat_map(|command| self.texts_of(command)));
        }
        if let Some(Pattern::Split(split)) = self.pattern() {
            texts.extend(split.join.iter().flat_map(|command| self.texts_of(command)));
        }
        texts.extend(self.with_named_paths(self.spark().iter().flat_map(|spark| spark.file_texts())));
        texts
    }

    /// Returns the task's parents. For an expanded group, these are the parents that it had before the expansion.
    pub fn written_parents(self) -> &'a [TaskId] {
        self.workflow.former_parents.get(&self.id()).map_or(self.parents(), Vec::as_slice)
    }

    /// Returns the parents of the task and of its groups, except those that are only followed item by item.
    pub fn whole_parents(self) -> impl Iterator<Item = Self> {
        self.lineage().filter(|task| task.is_written()).flat_map(move |task| {
            let parents = task.written_parents().iter().filter(move |parent| !task.only_follows(**parent));
            parents.map(move |parent| self.workflow.task(*parent))
        })
    }

    /// Returns true if the task, or a task in a file that it uses, declares an output.
    pub fn has_any_output(self) -> bool {
        let has_own = |settings: &Settings| settings.outputs.as_ref().is_some_and(|paths| !paths.is_empty());
        !self.outputs().is_empty() || self.task.all_settings().any(has_own)
    }
}
