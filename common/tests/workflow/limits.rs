//! Large workflows are read, and small files that would grow without bound are refused.

use highwater_common::workflow::{
    MAX_FEATURES, MAX_NAME_BYTES, MAX_NESTING, MAX_PATH_BYTES, MAX_WORKFLOW_BYTES,
};

use super::*;

fn repeated(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect()
}

#[test]
fn long_cycle_needs_no_stack_and_is_shown_in_brief() {
    let tasks = repeated(30_000, |n| format!("t{n}: {{ after: t{} }}\n  ", (n + 1) % 30_000));
    assert_refused(&with_tasks(&[&tasks]), "`t12` -> … -> `t0` (30000 tasks)");
}

#[test]
fn oversized_file_is_refused() {
    assert_refused(&" ".repeat(MAX_WORKFLOW_BYTES + 1), "larger than the limit of 256 MiB");
}

#[test]
fn deep_nesting_is_refused_also_through_aliases() {
    for depth in [MAX_NESTING + 1, 100_000] {
        assert_refused(&("[".repeat(depth) + &"]".repeat(depth)), "nested more than 64 deep");
    }
    let merges = repeated(100, |n| format!("x-{}: &a{} {{ <<: *a{n} }}\n", n + 1, n + 1));
    assert_refused(&format!("x-0: &a0 {{}}\n{merges}"), "nested more than 64 deep");
}

#[test]
fn aliases_that_multiply_are_refused() {
    let levels = repeated(30, |n| format!("x-{}: &a{} [*a{n}, *a{n}, *a{n}]\n", n + 1, n + 1));
    assert_refused(&format!("x-0: &a0 x\n{levels}"), "aliases expand to more than 512 MiB");
}

#[test]
fn params_that_multiply_are_refused() {
    let (value, uses) = ("x".repeat(1 << 20), "{{ params.x }}".repeat(600));
    let text = format!("params: {{ x: {value} }}\ntasks: {{ a: {{ run: ['{uses}'] }} }}");
    assert_refused(&text, "params expand to more than 512 MiB");
}

#[test]
fn default_paths_that_multiply_are_refused() {
    let (workdir, inputs, tasks) =
        ("w".repeat(4000), "i, ".repeat(1000), repeated(200, |n| format!("t{n}: , ")));
    let text =
        format!("defaults: {{ run: x, workdir: {workdir}, inputs: [{inputs}] }}\ntasks: {{ {tasks} }}");
    assert_refused(&text, "take more than 512 MiB");
}

#[test]
fn edges_that_multiply_are_refused() {
    let [parents, children] = ["p", "c"].map(|prefix| repeated(7100, |n| format!("{prefix}{n}, ")));
    let text = format!("defaults: {{ run: x, after: [{parents}] }}\ntasks: {{ {parents}{children} }}");
    assert_refused(&text, "more than 50000000 dependencies");
}

#[test]
fn names_paths_and_features_are_taken_up_to_their_limit() {
    let check = |limit: usize, workflow: &dyn Fn(usize) -> String| {
        read(&workflow(limit));
        assert_says(&refusal(&workflow(limit + 1)), &limit.to_string());
    };
    check(MAX_NAME_BYTES, &|length| with_tasks(&[&format!("{}:", "x".repeat(length))]));
    check(MAX_NAME_BYTES, &|length| with_keys(&format!("kind: {}", "x".repeat(length))));
    check(MAX_PATH_BYTES, &|length| with_keys(&format!("inputs: {}", "x".repeat(length))));
    check(MAX_FEATURES, &|count| {
        let own = repeated(count - 1, |n| format!("f{n}: 1, "));
        format!(
            "defaults: {{ run: x, features: {{ f0: 1, g: 1 }} }}\ntasks: {{ a: {{ features: {{ {own} }} }} }}"
        )
    });
}
