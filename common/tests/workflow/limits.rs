//! Large workflows are read, and small files that would grow without bound are refused.

use highwater_common::workflow::{
    Expansion, ExpansionInput, MAX_FEATURES, MAX_MEMBER_BYTES, MAX_NAME_BYTES, MAX_NESTING, MAX_PATH_BYTES,
    MAX_WORKFLOW_BYTES,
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

#[test]
fn ranges_that_make_too_many_tasks_are_refused_without_making_them() {
    let range = "{ range: [1, 1000000] }";
    let groups = repeated(20, |n| format!("t{n}: {{ foreach: {range} }}\n  "));
    assert_refused(&with_tasks(&[&groups]), "the items of `t1` take the run past 2000000 tasks");
    let follower = with_tasks(&[&format!("a: {{ foreach: {range} }}"), "b: { foreach: { each: a } }"]);
    assert_refused(&follower, "the items of `b` take the run past");

    // Written out, these axes would take more than 100 GiB.
    let axes = repeated(2000, |n| format!("x{n}: {range}, "));
    let mut workflow = read(&with_keys(&format!("foreach: {{ axes: {{ {axes} }} }}")));
    assert_says(&workflow.expand_all(|_, _| None).unwrap_err(), "more than 1000000 items");
}

#[test]
fn ranges_to_tune_count_towards_the_growth_of_a_workflow() {
    let (value, uses) = ("x".repeat(1 << 20), "{{ params.x }}".repeat(500));
    let text = format!(
        "params: {{ x: {value} }}\ntasks: {{ a: {{ run: ['{uses}'] }}, b: {{ run: x, tune: {{ n: {{ range: [1, 999999] }} }} }} }}"
    );
    assert_refused(&text, "the ranges to tune take more than 512 MiB");
}

#[test]
fn an_expansion_is_stored_without_its_arguments_and_paths_and_gets_them_back() {
    let long = "x".repeat(1000);
    let keys =
        format!("foreach: [p, q], run: [go, {long}, '{{{{ item }}}}'], inputs: '{long}{{{{ item }}}}'");
    let mut workflow = read(&with_keys(&keys));
    let stored =
        serde_json::to_string(&workflow.expand(TaskId(0), ExpansionInput::Listings(&[]), &[]).unwrap())
            .unwrap();
    assert!(stored.len() < long.len(), "{stored}");
    workflow.grow(serde_json::from_str::<Expansion>(&stored).unwrap());
    let second = workflow.task(TaskId(2));
    assert_eq!(second.command(), Some(&argv(&["go", &long, "q"])));
    assert_eq!(second.inputs()[0].text(), format!("{long}q"));
}

#[test]
fn the_arguments_of_all_members_of_a_run_share_one_limit() {
    let group =
        format!("{{ foreach: {{ range: [1, 10] }}, run: [go, {}, '{{{{ item }}}}'] }}", "x".repeat(10_000));
    let mut workflow = read(&with_tasks(&[&format!("a: {group}"), &format!("b: {group}")]));
    workflow.member_bytes = MAX_MEMBER_BYTES - 150_000;
    assert_says(
        &workflow.expand_all(|_, _| None).unwrap_err(),
        "b: the tasks of its run take more than 1 GiB",
    );
}

#[test]
fn one_argument_that_would_exceed_the_limit_is_refused_without_being_made() {
    // The argument would take 100 GiB.
    let (item, uses) = ("x".repeat(1 << 20), "{{ item }}".repeat(100_000));
    let mut workflow = read(&with_keys(&format!("foreach: [{item}], run: [go, '{uses}']")));
    assert_says(&workflow.expand_all(|_, _| None).unwrap_err(), "take more than 1 GiB");
}
