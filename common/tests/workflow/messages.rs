//! How faults are placed, worded and bounded.

use highwater_common::workflow::MAX_FAULTS;

use super::*;

#[test]
fn faults_are_listed_in_file_order_each_under_its_line() {
    let text =
        "tasks:\n  prépare: { run: x }\n  é: { run: x, after: [prepare] }\n  b: { run: x, memroy: 1G }\n";
    let expected = "\
flows/w.yaml:3:24: `after` of task `é`: there is no task `prepare`. Did you mean `prépare`?
  3 |   é: { run: x, after: [prepare] }
    |                        ^
flows/w.yaml:4:16: task `b`: unknown key `memroy`. Did you mean `memory`?
  4 |   b: { run: x, memroy: 1G }
    |                ^";
    assert_eq!(refusal(text), expected);
    assert_eq!(refusal(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), expected);
}

#[test]
fn unknown_keys_get_the_likeliest_way_out() {
    assert_refused(&with_keys("depends_on: b"), "Did you mean `after`?");
    assert_refused(&with_keys("cpus:2"), "Put a space after the colon");
    assert_refused("memory: 1G\ntasks: { a: { run: x } }", "under `defaults`");
    assert_refused(&with_keys("x-note: x"), "unknown key `x-note`");
}

#[test]
fn one_mistake_is_one_fault() {
    for text in [
        "tasks: { a: { rnu: x } }",
        "task: { a: { run: x } }",
        "defaults: { rnu: x }\ntasks: { a: , b: }",
        "x-a: &a { run: x, memory: 4 }\ntasks: { a: *a, b: *a }",
        "tasks: { a: { run: x, after: c, when: failure } }",
        "params: { x: }\ntasks: { a: { run: ['{{ params.x }}'] } }",
    ] {
        assert_eq!(refusal(text).lines().count(), 3, "{}", refusal(text));
    }
}

#[test]
fn duplicates_give_both_lines() {
    assert_refused(&with_tasks(&["a:", "b:", "'a':"]), "5:3: `tasks`: `a` is given twice, on lines 3 and 5");
    assert_refused(
        "tasks:\n  a:\n    run: x\n    run: y",
        "task `a`: `run` is given twice, on lines 3 and 4",
    );
}

#[test]
fn many_faults_on_one_huge_line_give_a_short_message() {
    let tasks: Vec<_> = (0..5000).map(|n| format!(r#""t{n}": {{"run": "x", "memory": 4}}"#)).collect();
    let message = refusal(&format!(r#"{{"tasks": {{{}}}}}"#, tasks.join(", ")));
    assert_eq!(message.matches("has no unit").count(), MAX_FAULTS);
    assert!(message.ends_with("There may be more faults after these."));
    assert!(message.lines().all(|line| line.chars().count() < 140), "{message}");
    let lines: Vec<_> = message.lines().collect();
    assert_eq!(lines[31].chars().nth(lines[32].find('^').unwrap()), Some('4'));
}

#[test]
fn quoted_values_are_bounded_and_cannot_drive_a_terminal() {
    assert!(refusal(&with_keys(&format!("memory: {}", "x".repeat(100_000)))).len() < 2000);
    assert!(!refusal(&with_keys(r#"when: "\e[2J""#)).contains('\u{1b}'));
}

#[test]
fn a_right_to_left_override_is_escaped_in_the_cause_and_the_excerpt() {
    let message = refusal(&with_tasks(&["a\u{202e}b: { memory: 4 }"]));
    assert_says(&message, r"task `a\u202eb`");
    let lines: Vec<_> = message.lines().collect();
    assert!(message.is_ascii() && lines[1].find("4 }") == lines[2].find('^'), "{message}");
}
