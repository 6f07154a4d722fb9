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

    /// Refuses shell text that uses the arrays in a shell where they would be empty.
    pub(crate) fn check_arrays(self) -> Result<(), String> {
        let join =
            self.task.patterns.as_deref().and_then(|Patterns { split, .. }| split.as_ref()?.join.as_ref());
        let own = self.command().into_iter().chain(join).map(|command| (self, command));
        let steps = self.steps().filter_map(|step| Some((step, step.command()?)));
        for (task, command) in own.chain(steps) {
            let (Command::Shell(text), Some(shell)) = (command, task.shell()) else { continue };
            let uses = |index: &str| {
                ["${inputs[", "${outputs[", "${#inputs[", "${#outputs["]
                    .iter()
                    .any(|start| text.contains(&format!("{start}{index}")))
            };
            let (name, shell) = (self.name(), shell.join(" "));
            match task.array_shell() {
                None if uses("") => {
                    return Err(format!(
                        "task `{name}` uses the array `inputs` or `outputs`, but `{shell}` has no arrays. \
                         Use bash, or write the paths out"
                    ));
                }
                Some("zsh") if uses("0]") => {
                    return Err(format!("task `{name}` uses index 0, but zsh counts from 1. Write [1]"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
