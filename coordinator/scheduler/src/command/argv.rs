//! The arguments with which a node starts a command.

use highwater_common::text::{OsText, single_quoted};
use highwater_common::workflow::{Command, TaskView};

use super::spark;
use crate::records::AttemptRecord;

/// Without `--norc`, bash reads start-up files whenever its environment looks like that of an ssh command.
const DEFAULT_SHELL: [&str; 5] = ["bash", "--norc", "-euo", "pipefail", "-c"];

/// Returns the arguments of a task or of a step, and whether the node is to add the task's inputs to them.
pub fn argv(task: TaskView, attempt: &AttemptRecord) -> (Vec<OsText>, bool) {
    match task.command() {
        Some(Command::Argv(argv)) => (argv.clone(), false),
        Some(Command::Shell(text)) => shell_argv(task, text),
        Some(Command::Pipe(_)) => (Vec::new(), false),
        Some(Command::Spark(_)) => (spark::argv(task, attempt), false),
        None => (vec!["false".into()], false),
    }
}

/// A shell cannot take arrays from its environment. So it gets the inputs as arguments, which the node adds once it
/// has expanded the globs, and the outputs as quoted text.
fn shell_argv(task: TaskView, text: &str) -> (Vec<OsText>, bool) {
    let mut argv: Vec<OsText> = match task.shell() {
        Some(shell) => shell.iter().map(|word| word.as_str().into()).collect(),
        None => DEFAULT_SHELL.map(OsText::from).into(),
    };
    if !task.has_arrays() {
        argv.push(text.into());
        return (argv, false);
    }
    let passes_inputs =
        !(task.inputs().is_empty() && task.outputs().is_empty() && task.named_values().is_empty());
    let script = if passes_inputs {
        let outputs: Vec<String> = task.outputs().iter().map(|path| single_quoted(path)).collect();
        format!("inputs=(\"$@\"); set --; outputs=({}); ", outputs.join(" "))
    } else {
        "inputs=(); outputs=(); ".into()
    };
    // The word after the script is its `$0`, which the shell names in its messages.
    argv.extend([script + text, task.name().into()].map(OsText::from));
    (argv, passes_inputs)
}
