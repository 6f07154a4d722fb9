//! What each key means, and which values it refuses.

use std::time::Duration;

use highwater_common::api::WorkflowText;
use highwater_common::ids::TaskId;
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::{self, Command, Memory, Policy, Secret, When};

use super::*;

pub const EVERY_KEY: &str = r#"name: churn
policy: C-IDM
params: { date: 2026-01-01 }
timeout: 12h
x-small: &small { memory: 256MiB }
defaults: { timeout: 2h, env: { A: one, B: two } }
tasks:
  prepare:
    <<: *small
    run: |
      python3 prepare.py
    outputs: [out/clean.csv]
  train:
    run: [java, "{{ params.date }}"]
    workdir: out
    shell: sh
    inputs: clean.csv
    kind: kmeans
    features: { rows: 5e3 }
    memory: { start: 2GiB, max: 32 GB }
    cpus: 0.5
    duration: 10m
    grace: 0s
    retries: 2.0
    retry_delay: 250ms
    rerun: No
    when: Always
    env: { B: own }
    secrets: { TOKEN: { file: /etc/token } }
    resources: { gpu: 1 }
    nodes: n1
"#;

#[test]
fn every_key_reaches_the_model() {
    let workflow = read(EVERY_KEY);
    assert_eq!((workflow.name.as_str(), workflow.policy), ("churn", Policy::CIdm));
    assert_eq!(workflow.timeout, Some(Duration::from_secs(12 * 3600)));
    assert_eq!(first(&workflow).command(), Some(&Command::Shell("python3 prepare.py\n".into())));
    assert_eq!(first(&workflow).memory(), Memory::Fixed(Bytes::mib(256)));
    assert_eq!(edges(&workflow), ["train<prepare"]);

    let train = workflow.task(TaskId(1));
    assert_eq!(train.command(), Some(&argv(&["java", "2026-01-01"])));
    assert_eq!((train.workdir(), train.inputs()), ("out", &["clean.csv".into()][..]));
    assert_eq!(train.kind("ann").name, "kmeans");
    assert_eq!(train.features(), [("rows".into(), 5000.0)].into());
    assert_eq!(train.memory(), Memory::Learned { start: Some(Bytes::gib(2)), max: Some(Bytes::gib(32)) });
    assert_eq!(train.cpus(), Cpus::from_millis(500));
    assert_eq!(train.duration(), Some(Duration::from_secs(600)));
    assert_eq!((train.timeout(), train.grace()), (Some(Duration::from_secs(7200)), Duration::ZERO));
    assert_eq!((train.retries(), train.retry_delay()), (2, Duration::from_millis(250)));
    assert_eq!((train.rerun(), train.when()), (false, When::Always));
    assert_eq!(train.env(), [("A".into(), "one".into()), ("B".into(), "own".into())].into());
    assert_eq!(train.secrets(), [("TOKEN".into(), Secret::File("/etc/token".into()))].into());
    assert_eq!(train.resources(), [("gpu".into(), 1)].into());
    assert_eq!(train.nodes(), ["n1".into()]);
}

#[test]
fn name_defaults_to_the_stem_and_is_required_without_a_file() {
    assert_eq!(read(&with_keys("")).name, "w");
    let nameless = WorkflowText { file: None, ..source(&with_keys("")) };
    assert_says(
        &workflow::read(&nameless, None).unwrap_err().to_string(),
        "workflow: the workflow has no name",
    );
}

#[test]
fn null_and_empty_values_are_not_given() {
    let blank = with_keys("memory: , kind: '', cpus: null, after: ~, env: { A: }, resources: { gpu: null }");
    assert_eq!(read(&blank), read(&with_keys("")));
}

#[test]
fn empty_text_is_a_value_for_a_variable_or_an_argument() {
    let workflow = read(&with_keys("run: [echo, ''], env: { A: '', B: 'null' }"));
    assert_eq!(first(&workflow).command(), Some(&argv(&["echo", ""])));
    assert_eq!(first(&workflow).env(), [("A".into(), String::new()), ("B".into(), "null".into())].into());
}

#[test]
fn auto_and_an_empty_list_override_defaults() {
    let workflow =
        read("defaults: { memory: 1G, nodes: n1 }\ntasks: { a: { run: x, memory: AUTO, nodes: [] } }");
    assert_eq!(first(&workflow).memory(), Memory::AUTO);
    assert!(first(&workflow).nodes().is_empty());
}

#[test]
fn shell_gets_dash_c_when_it_is_alone_or_a_known_shell_without_it() {
    for (written, expected) in [
        ("python3", "python3|-c"),
        ("[sh]", "sh|-c"),
        ("/bin/bash --norc -eu", "/bin/bash|--norc|-eu|-c"),
        ("bash -ec", "bash|-ec"),
        ("[perl, -e]", "perl|-e"),
    ] {
        let workflow = read(&with_keys(&format!("shell: {written}")));
        assert_eq!(first(&workflow).shell().unwrap().join("|"), expected);
    }
}

#[test]
fn bad_values_are_refused_with_their_key_and_cause() {
    for (keys, expected) in [
        ("memory: 4", "`memory` of task `a`: `4` has no unit"),
        ("memory: 0G", "zero memory"),
        ("memory: { max: 0MiB }", "zero memory"),
        ("memory: -1G", "is not a size"),
        ("memory: { start: 4G, max: 1G }", "`start` (4 GiB) is above `max` (1 GiB)"),
        ("memory: { strat: 4G }", "Did you mean `start`?"),
        ("memory: [1G]", "expected a size, `auto` or { start: SIZE, max: SIZE }, but found a list"),
        ("timeout: 1:30", "could be hours or minutes"),
        ("timeout: 0s", "For no limit, leave it out"),
        ("cpus: 0", "is not a number of cpus"),
        ("cpus: nan", "is not a number of cpus"),
        ("retries: -1", "`-1` is not a count"),
        ("retries: 5000000000", "too large"),
        ("resources: { gpu: 0.5 }", "`gpu`: `0.5` is not a count"),
        ("resources: { a=b: 1 }", "may hold only letters"),
        ("resources: [gpu]", "expected a map of counts"),
        ("features: { n: inf }", "expected a finite number, 0 or more"),
        ("features: { n: -1 }", "expected a finite number, 0 or more"),
        ("rerun: maybe", "expected true or false, but found `maybe`"),
        ("when: failed", "expected success, failure or always"),
        ("run: ' '", "the command is empty"),
        ("run: []", "the command is empty"),
        ("run: ['', x]", "the command is empty"),
        ("run: [echo, [x]]", "expected an argument"),
        (r#"run: "a\0b""#, "NUL byte"),
        ("shell: \"sh -c 'x'\"", "Write the words as a list"),
        ("env: { A-B: x }", "`A-B` is not that of a variable"),
        ("env: { 1A: x }", "`1A` is not that of a variable"),
        ("env: { HIGHWATER_TASK_NAME: x }", "is reserved"),
        ("env: [A=1]", "expected a map of variables"),
        ("secrets: { A: word }", "expected { file: PATH }"),
        ("secrets: { A: {} }", "no file is named"),
        ("secrets: { A: { file: f } }, env: { A: x }", "both `env` and `secrets`"),
        ("nodes: [a b]", "may hold only letters"),
        ("after: { b: 1 }", "expected a task's name, but found a map"),
    ] {
        assert_refused(&with_keys(keys), expected);
    }
}

#[test]
fn workflow_needs_tasks_and_each_task_a_command() {
    assert_refused("name: x", "the workflow has no tasks");
    assert_refused("tasks: {}", "the workflow has no tasks");
    assert_refused("tasks: [a]", "expected a map from names to tasks");
    assert_refused("tasks: { a: echo hi }", "task `a`: expected a map of keys");
    assert_refused("tasks: { a: { run: '' } }", "task `a` has no command");
    assert_refused("policy: fast\ntasks: { a: { run: x } }", "`fast` is not a policy");
}

#[test]
fn task_names_may_be_in_any_script_but_hold_no_brackets_slashes_or_controls() {
    assert_eq!(first(&read(&with_tasks(&["'数据_é-1.2:a+b@c=d,e':"]))).name(), "数据_é-1.2:a+b@c=d,e");
    for (name, expected) in [
        ("a[1]", "reserved"),
        ("a/b", "reserved"),
        (r"a\tb", "control character"),
        ("a ", "ends with a space"),
        ("..", "URL"),
        ("", "cannot be empty"),
    ] {
        assert_refused(&with_tasks(&[&format!("\"{name}\":")]), expected);
    }
}
