//! Decides which shells can be given a task's paths as the arrays `inputs` and `outputs`.

use super::task_view::TaskView;
use crate::text::nearest;
use crate::workflow::model::{Command, Patterns};
use crate::workflow::shell_variables;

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
    fn has_posix_shell(self) -> bool {
        let mut programs = self.shell().into_iter().flatten().filter_map(|word| word.rsplit('/').next());
        self.has_arrays() || programs.any(|program| matches!(program, "sh" | "dash" | "ash"))
    }

    /// Returns the commands of a written task, of its `join` and of its steps, each with the view that has its keys.
    fn commands(self) -> impl Iterator<Item = (Self, &'a Command)> {
        let join =
            self.task.patterns.as_deref().and_then(|Patterns { split, .. }| split.as_ref()?.join.as_ref());
        let own = self.command().into_iter().chain(join).map(move |command| (self, command));
        own.chain(self.steps().filter_map(|step| Some((step, step.command()?))))
    }

    /// Returns the variables that the shell text of a written task needs, and that neither its `env`, its `secrets` nor
    /// the names of its paths give it. Each comes with whether it is used as an array.
    pub(crate) fn needed_variables(self) -> Vec<(&'a str, bool)> {
        let mut variables = Vec::new();
        if self.task.patterns.as_ref().is_some_and(|patterns| patterns.used.is_some()) {
            return variables;
        }
        for (step, command) in self.commands().filter(|(step, _)| step.has_posix_shell()) {
            let Command::Shell(text) = command else { continue };
            let is_given = |name: &str| {
                step.env().contains_key(name)
                    || step.secrets().contains_key(name)
                    || self.path_variables().any(|variable| variable == name)
            };
            let needed = shell_variables::needed(text).into_iter().filter(|name| !is_given(name));
            variables.extend(needed.map(|name| (name, text.contains(&format!("{name}[")))));
        }
        variables
    }

    /// Refuses a variable such as `input_reads` that no path has for its name. A shell takes an array that does not
    /// exist for an empty one, so the command would run without its files.
    pub(crate) fn check_path_variables(self) -> Result<(), (&'a str, String)> {
        let has_prefix = |text: &str| text.contains("input_") || text.contains("output_");
        if !self.commands().any(|(_, command)| matches!(command, Command::Shell(text) if has_prefix(text))) {
            return Ok(());
        }
        let known: Vec<String> = self.path_variables().collect();
        for (variable, is_array) in self.needed_variables() {
            let Some((key @ ("input" | "output"), name)) = variable.split_once('_') else { continue };
            if self.axes().any(|(_, axis, _)| axis.starts_with(key) && variable.starts_with(axis)) {
                continue;
            }
            let names = known.iter().filter_map(|known| known.strip_prefix(key)?.strip_prefix('_'));
            let advice = match nearest(name, names) {
                Some(meant) => format!("Did you mean `{key}_{meant}`?"),
                // A plain variable may come from the caller.
                None if !is_array => continue,
                None => format!("Name one, as in {key}s: {{ {name}: PATH }}"),
            };
            let task = self.name();
            return Err((
                variable,
                format!("task `{task}` uses `{variable}`, but has no {key} named `{name}`. {advice}"),
            ));
        }
        Ok(())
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
