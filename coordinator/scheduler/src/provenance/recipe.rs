//! A task's recipe is everything in its workflow that its result may depend on, as digests that two runs can compare.

use std::collections::BTreeSet;

use highwater_common::link::{Feed, Recipe};
use highwater_common::workflow::{Command, Pattern, Role, TaskView, Workflow};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

/// Digests are kept with the project. They are made from JSON, because the store already holds that form stable.
pub(super) fn digest(value: &impl Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(value).unwrap_or_default())
}

/// The steps of a `pipe` and a `spark` block also have sizes, which may change, so they are digested separately.
fn plain(command: Option<&Command>) -> Option<&Command> {
    command.filter(|command| matches!(command, Command::Shell(_) | Command::Argv(_)))
}

fn command(task: TaskView) -> u64 {
    let all = [task].into_iter().chain(task.steps());
    let commands: Vec<_> =
        all.map(|it| (plain(it.command()), it.shell(), it.spark().map(|spark| spark.recipe()))).collect();
    let split = if let Some(Pattern::Split(split)) = task.pattern() { Some(split) } else { None };
    let segment = match task.role() {
        Some(Role::Part(Feed::Segment { part, parts, by, .. })) => Some((part, parts, by)),
        _ => None,
    };
    digest(&(commands, task.workdir(), split, segment))
}

/// Digests the params that the task's shell text names. A param that the file names nowhere can only be meant for
/// the programs that tasks start, so it counts for every task.
fn params(workflow: &Workflow, task: TaskView) -> u64 {
    let own = if workflow.named_params.is_empty() { BTreeSet::new() } else { task.shell_words() };
    let is_used = |(name, _): &(&String, &String)| {
        !workflow.named_params.contains(*name) || own.contains(format!("param_{name}").as_str())
    };
    digest(&workflow.params.iter().filter(is_used).collect::<Vec<_>>())
}

/// `variables` are the task's items and its `env`.
pub(super) fn recipe(workflow: &Workflow, task: TaskView, variables: &[(String, String)]) -> Recipe {
    let step_variables: Vec<_> = task.steps().map(TaskView::env).collect();
    // The names are sorted, so that the order of the file does not count.
    let parents: BTreeSet<&str> = task.whole_parents().map(TaskView::name).collect();
    Recipe([
        command(task),
        digest(&(variables, step_variables, task.secrets(), task.columns_by_row())),
        params(workflow, task),
        digest(&(task.inputs(), task.outputs(), task.named_paths())),
        digest(&task.container()),
        digest(&task.environment()),
        digest(&parents),
    ])
}
