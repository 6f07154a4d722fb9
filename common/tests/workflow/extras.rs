//! The keys `resume`, `temp`, `environment`, `log` and `memory.min`.

use highwater_common::units::Bytes;
use highwater_common::workflow::{Environment, Memory, Packages};

use super::*;

#[test]
fn resume_is_off_unless_the_file_asks_for_it() {
    assert!(!read(&with_keys("")).resume);
    assert!(read(&format!("resume: yes\n{}", with_keys(""))).resume);
    assert_refused(&format!("resume: always\n{}", with_keys("")), "`resume`: expected true or false");
}

#[test]
fn temporary_outputs_are_found_though_an_earlier_output_comes_out_empty() {
    let workflow = expanded(&with_keys(
        r#"foreach: [{ s: a, extra: x }, { s: b, extra: "" }],
           outputs: ["{{ item.extra }}", { path: "{{ item.s }}.bam", temp: true }, "{{ item.s }}.txt"]"#,
    ));
    assert_eq!(named(&workflow, "a[a,x]").temporary_outputs(), [1]);
    assert_eq!(named(&workflow, "a[b,]").temporary_outputs(), [0]);
}

#[test]
fn a_key_of_the_task_replaces_the_temp_and_the_min_of_the_default() {
    let workflow = read(
        "defaults: { run: x, outputs: [{ path: o, temp: true }], memory: { min: 1G, max: 2G } }\n\
         tasks: { a: , b: { workdir: b, outputs: o, memory: auto } }",
    );
    let (a, b) = (named(&workflow, "a"), named(&workflow, "b"));
    assert_eq!((a.temporary_outputs(), a.least_memory()), (vec![0], Some(Bytes::gib(1))));
    assert_eq!(a.memory(), Memory::Learned { start: None, max: Some(Bytes::gib(2)) });
    assert_eq!((b.temporary_outputs(), b.least_memory()), (vec![], None));
}

#[test]
fn an_environment_may_be_a_default_be_cancelled_or_depend_on_the_item() {
    let workflow = expanded(
        r#"defaults: { run: x, environment: { conda: env.yaml, modules: gcc/13 } }
tasks:
  a:
  b: { environment: false }
  c: { foreach: [old], environment: { venv: "{{ item }}.txt" } }"#,
    );
    let conda =
        Environment { packages: Some(Packages::Conda("env.yaml".into())), modules: vec!["gcc/13".into()] };
    assert_eq!(named(&workflow, "a").environment(), Some(&conda));
    assert_eq!(named(&workflow, "b").environment(), None);
    assert_eq!(named(&workflow, "c[old]").environment().unwrap().files(), ["old.txt"]);
}

#[test]
fn each_task_and_item_has_a_log_of_its_own() {
    let workflow = expanded(
        r#"defaults: { run: x, log: "logs/{{ task.name }}.log" }
tasks:
  a:
  b: { foreach: [../x] }
  c: { foreach: [1], log: "c{{ item }}.txt" }
  d: { log: false }"#,
    );
    let logs = ["a", "b[../x]", "c[1]", "d"].map(|name| named(&workflow, name).log().unwrap_or_default());
    assert_eq!(logs, ["logs/a.log", "logs/b[.._x].log", "c1.txt", ""]);
}

#[test]
fn a_log_that_two_tasks_or_items_would_write_is_refused() {
    assert_refused("defaults: { run: x, log: l }\ntasks: { a: , b: }", "`a` and `b` both have the log `l`");
    assert_refused(&with_keys("foreach: [1, 2], log: l"), "every member of `a` would have the log `l`");
    let files = [("in.yaml".into(), "tasks: { b: { run: x, log: l } }".into())].into();
    let text = WorkflowText { files, ..source("tasks: { a: { foreach: [1, 2], use: in.yaml } }") };
    assert_says(
        &workflow::read(&text, None).unwrap_err().to_string(),
        "every item of `a` would have the log `l`",
    );
    let mut workflow = read(&with_keys("foreach: { axes: { i: [1], j: [1, 2] } }, log: 'l{{ i }}'"));
    assert_says(&workflow.expand_all(|_, _| None).unwrap_err(), "a[1,1] also writes `l1`");
}

#[test]
fn bad_values_are_refused_with_their_cause() {
    for (keys, expected) in [
        ("outputs: [{ path: o, temp: true, update: true }]", "`temp` cannot go with `update`"),
        ("outputs: [{ path: o, temp: true }], update: true", "`temp` cannot go with `update`"),
        ("outputs: [{ path: o, temp: soon }]", "expected true or false"),
        ("outputs: [{ path: o, temporary: true }]", "Did you mean `temp`?"),
        ("memory: { min: 4G, max: 1G }", "`min` (4 GiB) is above `max` (1 GiB)"),
        ("memory: { min: 4G, start: 1G }", "`min` (4 GiB) is above `start` (1 GiB)"),
        ("memory: { min: 4 }", "has no unit"),
        ("environment: env.yaml", "expected { conda: FILE }"),
        ("environment: {}", "it names no software"),
        ("environment: { conda: a, venv: b }", "`venv` cannot go with `conda`"),
        ("environment: { conda: [samtools] }", "expected the path of a file"),
        ("environment: { modules: gcc samtools }", "not one module's name"),
        ("conda: env.yaml", "Did you mean `environment`?"),
        ("log: logs/", "that is a folder"),
        ("log: [a, b]", "expected a path"),
        ("log: ./in, inputs: in", "is also an input or an output"),
    ] {
        assert_refused(&with_keys(keys), expected);
    }
}
