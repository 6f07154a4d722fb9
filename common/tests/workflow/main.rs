//! The workflow file, as its readers' callers see it.

mod cluster;
mod dependencies;
mod extras;
mod keys;
mod limits;
mod matching;
mod messages;
mod mutation;
mod params;
mod patterns;
mod remote;
mod schema;
mod single;
mod spark;
mod syntax;
mod wiring;

use highwater_common::api::WorkflowText;
use highwater_common::ids::TaskId;
use highwater_common::workflow::{self, Command, TaskView, Workflow};

fn source(text: &str) -> WorkflowText {
    WorkflowText { text: text.into(), file: Some("flows/w.yaml".into()), ..WorkflowText::default() }
}

#[track_caller]
fn read(text: &str) -> Workflow {
    workflow::read(&source(text), None).unwrap_or_else(|error| panic!("refused:\n{error}"))
}

#[track_caller]
fn refusal(text: &str) -> String {
    workflow::read(&source(text), None).expect_err(text).to_string()
}

/// Looks only at the causes, since the quoted source would match much of what is expected.
#[track_caller]
fn assert_says(message: &str, expected: &str) {
    let mut causes = message.lines().filter(|line| !line.starts_with(' '));
    assert!(causes.any(|cause| cause.contains(expected)), "expected {expected:?} in:\n{message}");
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    assert_says(&refusal(text), expected);
}

/// A workflow with the param `x`, whose one task `a` has a command and these keys.
fn with_keys(keys: &str) -> String {
    format!("params: {{ x: 7 }}\ndefaults: {{ run: work }}\ntasks:\n  a: {{ {keys} }}\n")
}

/// A workflow of these tasks, one to a line from line 3, each with a command.
fn with_tasks(tasks: &[&str]) -> String {
    format!("defaults: {{ run: work }}\ntasks:\n  {}\n", tasks.join("\n  "))
}

fn first(workflow: &Workflow) -> TaskView<'_> {
    workflow.task(TaskId(0))
}

fn argv(words: &[&str]) -> Command {
    Command::Argv(words.iter().map(|word| (*word).into()).collect())
}

/// Each edge as `child<parent`.
fn edges(workflow: &Workflow) -> Vec<String> {
    let of_task = |id| {
        let task = workflow.task(id);
        task.parents().iter().map(move |parent| format!("{}<{}", task.name(), workflow.task(*parent).name()))
    };
    workflow.task_ids().flat_map(of_task).collect()
}

/// Reads a workflow whose items are all written in it, and expands its groups.
#[track_caller]
fn expanded(text: &str) -> Workflow {
    let mut workflow = read(text);
    workflow.expand_all(|_, _| None).unwrap_or_else(|error| panic!("not expanded: {error}"));
    workflow
}

#[track_caller]
fn named<'a>(workflow: &'a Workflow, name: &str) -> TaskView<'a> {
    let mut tasks = workflow.task_ids().map(|id| workflow.task(id));
    tasks.find(|task| task.name() == name).unwrap_or_else(|| panic!("there is no task {name}"))
}
