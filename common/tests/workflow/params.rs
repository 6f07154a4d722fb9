//! Params, and where `{{ … }}` is filled, refused or left alone.

use highwater_common::api::WorkflowText;
use highwater_common::workflow::{self, Command, Secret, Workflow};

use super::*;

fn read_setting(text: &str, name: &str, value: &str) -> Result<Workflow, String> {
    let source = WorkflowText { set: [(name.into(), value.into())].into(), ..source(text) };
    workflow::read(&source, None).map_err(|error| error.to_string())
}

#[test]
fn params_fill_arguments_paths_kind_env_and_features() {
    let keys = "run: [go, 'X'], inputs: 'iX', outputs: ['oX'], workdir: 'X', kind: 'kX', env: { A: 'X-X' }, \
                features: { n: 'X' }, secrets: { S: { file: 'sX' } }";
    let workflow = read(&with_keys(&keys.replace('X', "{{params.x }}")));
    assert_eq!(workflow.tasks, read(&with_keys(&keys.replace('X', "7"))).tasks);
    assert_eq!(first(&workflow).secrets()["S"], Secret::File("s7".into()));
}

#[test]
fn set_value_wins_and_is_never_expanded_again() {
    let workflow = read_setting(&with_keys("run: [go, '{{ params.x }}']"), "x", "{{ params.x }}!").unwrap();
    assert_eq!(first(&workflow).command(), Some(&argv(&["go", "{{ params.x }}!"])));
    assert_eq!(workflow.params["x"], "{{ params.x }}!");
}

#[test]
fn param_without_a_value_must_be_set() {
    let text = "params: { date: }\ntasks: { a: { run: x } }";
    assert_refused(text, "pass --set date=VALUE");
    assert_eq!(read_setting(text, "date", "").unwrap().params["date"], "");
    assert_says(&read_setting(text, "daet", "1").unwrap_err(), "no such param. Did you mean `date`?");
    assert_says(&read_setting(text, "date", "\0").unwrap_err(), "NUL byte");
}

#[test]
fn params_must_fit_in_a_variable() {
    assert_refused("params: { my-date: 1 }\ntasks: { a: { run: x } }", "cannot be part of a variable's name");
    assert_refused("params: { a: [1] }\ntasks: { a: { run: x } }", "expected text or a number");
}

#[test]
fn unknown_names_are_refused_with_the_nearest() {
    assert_refused(&with_keys("kind: '{{ param.x }}'"), "Did you mean `{{ params.x }}`?");
    assert_refused(&with_keys("inputs: '{{ params.other }}'"), "Declare it under `params`");
    assert_refused(&with_keys("run: [go, '{{ item }}']"), "unknown name `{{ item }}`");
    assert_refused(&with_keys("memory: '{{ params.x }}G'"), "is not filled in here");
}

#[test]
fn path_that_fills_to_nothing_is_refused() {
    let error = read_setting(&with_keys("outputs: '{{ params.x }}'"), "x", "").unwrap_err();
    assert_says(&error, "the path is empty");
}

#[test]
fn shell_text_refuses_a_known_name_and_keeps_the_rest() {
    assert_refused(&with_keys("run: 'echo {{ params.x }}'"), "Write \"$param_x\"");
    let workflow = read(&with_keys("run: 'echo {{ item }} {{ params.y }}'"));
    assert_eq!(first(&workflow).command(), Some(&Command::Shell("echo {{ item }} {{ params.y }}".into())));
}

#[test]
fn braces_without_a_name_stay_text_and_can_be_escaped() {
    let keys = r#"run: ['{{.Id}}', '{{print $1}}', '{{', '{{{ params.x }}}', '{{ "{{" }} params.x }}']"#;
    let expected = argv(&["{{.Id}}", "{{print $1}}", "{{", "{7}", "{{ params.x }}"]);
    assert_eq!(first(&read(&with_keys(keys))).command(), Some(&expected));
}
