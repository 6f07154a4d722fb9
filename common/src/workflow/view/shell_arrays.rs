//! Decides which shells can be given a task's paths as the arrays `inputs` and `outputs`.

use super::task_view::TaskView;
use crate::workflow::model::{Command, Patterns};

const SHELLS_WITH_ARRAYS: [&str; 5] = ["bash", "rbash", "ksh", "mksh", "zsh"];

impl<'a> TaskView<'a> {
    /// Returns the shell that reads the task's text, if that shell has arrays. It may stand behind a launcher, as in
    /// `env bash -c`.
    fn array_shell(self) -> Option<&'a str> {
        let Some(words) = self.shell() else { return Some("bash") };
        let mut programs = words.iter().filter_map(|word| word.rsplit('/').next());
        programs.rfind(|program| SHELLS_WITH_ARRAYS.contains(program))
    }

    pub fn has_arrays(self) -> bool {
        self.array_shell().is_some()
    }

    /// Returns true if the task's text is in the language of `sh`, and not in another such as Python.
    pub(crate) fn has_posix_shell(self) -> bool {
        let mut programs = self.shell().into_iter().flatten().filter_map(|word| word.rsplit('/').next());
        self.has_arrays() || programs.any(|program| matches!(program, "sh" | "dash" | "ash"))
    }

    /// Returns the commands of a written task, of its `join` and of its steps, each with the view that has its keys.
    pub(crate) fn commands(self) -> impl Iterator<Item = (Self, &'a Command)> {
        let join =
            self.task.patterns.as_deref().and_then(|Patterns { split, .. }| split.as_ref()?.join.as_ref());
        let own = self.command().into_iter().chain(join).map(move |command| (self, command));
        own.chain(self.steps().filter_map(|step| Some((step, step.command()?))))
    }

    /// Refuses shell text that uses the arrays in a shell where they would be empty.
    pub(crate) fn check_arrays(self) -> Result<(), String> {
        for (task, command) in self.commands() {
            let (Command::Shell(text), Some(shell)) = (command, task.shell()) else { continue };
            let array_with = |index: &str| {
                let mut arrays =
                    ["inputs", "outputs"].map(String::from).into_iter().chain(self.path_variables());
                arrays.find(|array| {
                    ["${", "${#"].iter().any(|start| text.contains(&format!("{start}{array}[{index}")))
                })
            };
            let (name, shell) = (self.name(), shell.join(" "));
            match (task.array_shell(), array_with("")) {
                (None, Some(array)) => {
                    return Err(format!(
                        "task `{name}` uses the array `{array}`, but `{shell}` has no arrays. \
                         Use bash, or write the paths out"
                    ));
                }
                (Some("zsh"), _) if array_with("0]").is_some() => {
                    return Err(format!("task `{name}` uses index 0, but zsh counts from 1. Write [1]"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
