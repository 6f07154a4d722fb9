//! Compares what a dry run says with what a run then does.

use serde_json::Value;

use super::{Machine, assert_state, attempts, tasks};

fn sorted_names(all: &Value, is_meant: impl Fn(&Value) -> bool) -> Vec<String> {
    let mut names: Vec<String> =
        tasks(all).filter(|(_, task)| is_meant(task)).map(|(name, _)| name.clone()).collect();
    names.sort();
    names
}

/// Names the tasks that had an attempt, in a run that must have succeeded.
#[track_caller]
pub fn started(run: &Value) -> Vec<String> {
    assert_state(run, "succeeded");
    sorted_names(run, |task| !attempts(task).is_empty())
}

pub fn would_run(preview: &Value) -> Vec<String> {
    sorted_names(preview, |task| task["would_run"] == true)
}

/// Runs a workflow, and names the tasks that had an attempt. A dry run just before must have named the same.
#[track_caller]
pub fn checked_run(machine: &Machine, workflow: &str, flags: &[&str]) -> Vec<String> {
    let preview = machine.run(workflow, &[flags, &["--dry-run"]].concat());
    let started = started(&machine.run(workflow, flags));
    assert_eq!(would_run(&preview), started, "{preview:#}");
    started
}
